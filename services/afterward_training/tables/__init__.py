"""Read, validate and encode users' training and scoring tables."""
