"""The runtime around a service's handler: loops, retries, dead letters, logs, metrics and health."""
