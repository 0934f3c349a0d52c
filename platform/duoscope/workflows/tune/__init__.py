"""`tune`: a campaign of trials over a search space."""
