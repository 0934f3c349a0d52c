"""The index of a collection, and the fusion of its similarities."""
