"""Finding, promoting, exporting and erasing registered models."""
