"""Job settings, search spaces and the stored model's format."""
