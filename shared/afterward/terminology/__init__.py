"""Code systems, code groups, analytes and units, defined by bundled CSV tables."""
