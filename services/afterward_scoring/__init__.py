"""The scoring service, which computes risk events from snapshots."""
