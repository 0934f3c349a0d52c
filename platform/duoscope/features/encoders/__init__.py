"""Features that come from a neural network."""
