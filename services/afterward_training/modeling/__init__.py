"""Algorithms, cross-validation, tuning and calibration that recipes share."""
