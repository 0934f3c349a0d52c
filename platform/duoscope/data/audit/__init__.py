"""What would make a collection's figures misleading: duplicates and shortcuts."""
