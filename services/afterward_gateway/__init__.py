"""The gateway: receives or fetches FHIR and HL7 v2 from hospital systems and publishes it on the bus."""
