"""Prediction points, their labels, and the snapshot of a patient at a given time."""
