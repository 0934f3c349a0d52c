"""Named ways to turn an item into a vector, each with its similarity."""
