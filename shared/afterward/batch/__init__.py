"""Batch processing of FHIR exports on disk into charts and training rows."""
