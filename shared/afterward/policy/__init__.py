"""Thresholds, and the life cycle of assessments, flags and tasks."""
