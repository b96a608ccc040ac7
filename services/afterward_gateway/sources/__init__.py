"""Fetching from the site's own FHIR servers."""
