"""What is stored about each item, and the compiled loops that read it."""
