"""The SQL database of assessments, flags and tasks."""
