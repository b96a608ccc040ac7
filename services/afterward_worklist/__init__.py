"""The worklist service: HTML pages for the care team, a FHIR API and CDS Hooks."""
