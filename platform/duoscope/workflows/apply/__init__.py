"""The commands that read data or a model, and register nothing."""
