"""Parsing FHIR resources into facts, and building FHIR resources from assessments and tasks."""
