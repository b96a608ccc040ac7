"""Backup and erasure, which operate on a deployment's stores from outside its services."""
