"""Training of the cirrhosis study's dynamic classifier selection."""
