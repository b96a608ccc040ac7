"""Explanations of why a patient has or lacks an assessment and a Task."""
