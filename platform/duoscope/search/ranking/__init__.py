"""From similarities to a ranked list: the fusions and the top-k search."""
