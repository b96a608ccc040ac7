"""An HTTP client for a hospital's FHIR server."""
