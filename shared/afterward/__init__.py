"""Afterward's library: clinical logic and the adapters that the services share."""
