"""The durable log between services: SQLite when embedded, Kafka in a cluster."""
