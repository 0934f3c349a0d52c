"""The retrieval paper's hand-designed image descriptors."""
