"""Feature definitions, and the single function that builds a feature row."""
