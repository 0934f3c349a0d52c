"""Working out how a collection is laid out: named rules that fill in its settings, and say why. See `rules`."""
