"""Submitting jobs to a cluster, and checking that it can run them."""
