"""A seeded simulator of a fictional hospital whose true risks are known."""
