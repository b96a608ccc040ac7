"""Storage, promotion and inference of risk models."""
