"""The alerting service, which reconciles the database with each patient's newest risks."""
