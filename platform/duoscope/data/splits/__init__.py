"""Grouped, stratified splits and folds, which keep each patient and each image on one side."""

from duoscope.data.privacy.split_record import SplitRecord
from duoscope.data.splits.assignment import SPLIT_NAMES, assign_splits
from duoscope.data.splits.leakage import find_leaks, identity_hashes, leakage_groups, resolve_leaks
from duoscope.data.splits.stratification import stratified_group_split

__all__ = [
    "SPLIT_NAMES",
    "SplitRecord",
    "assign_splits",
    "find_leaks",
    "identity_hashes",
    "leakage_groups",
    "resolve_leaks",
    "stratified_group_split",
]
