apiVersion: v2
name: afterward
description: Readmission and mortality risk from a hospital's FHIR stream, as Flags and Tasks
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
