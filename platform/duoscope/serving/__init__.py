"""The HTTP app and its Ray Serve deployment."""
