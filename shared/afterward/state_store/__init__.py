"""The state store for facts and timers: SQLite in embedded mode, Redis in a cluster."""
