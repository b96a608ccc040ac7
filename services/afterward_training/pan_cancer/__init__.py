"""Steps specific to the mortality study: per-cancer models and their comparison with the pan-cancer model."""
