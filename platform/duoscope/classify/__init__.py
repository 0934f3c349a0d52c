"""Kernel SVMs, pairwise coupling, the MLR combiner and calibration."""
