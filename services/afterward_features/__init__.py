"""The feature service: stores FHIR events as facts, and publishes a snapshot when a patient is due."""
