"""Write-back of results to the hospital's FHIR server, and import of the changes that staff make there."""
