"""Building FHIR R4 resources, as JSON-ready dicts that `fhir.resources` has validated."""
