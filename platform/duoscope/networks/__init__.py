"""The torch models, their losses, and a plain training loop."""
