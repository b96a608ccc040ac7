"""Monitoring of the feed and the models. Nothing here changes a risk or a task."""
