"""The worklist's SQL queries."""
