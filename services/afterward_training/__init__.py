"""Trains, evaluates and reports on models."""
