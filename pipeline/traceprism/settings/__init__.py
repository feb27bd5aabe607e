"""The typed settings model."""
