"""HL7 v2: reading messages, and parsing them into the same facts as FHIR resources."""
