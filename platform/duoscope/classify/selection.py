"""Choosing C and gamma from cross-validated scores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SvmTrial:
    """One gamma of one SVM, at several values of C. They share a kernel matrix, so they are one unit of work."""

    machine: str
    gamma: float
    costs: tuple[float, ...]


#: For one SVM, (gamma, C) to cross-validated accuracy.
Surface = dict[tuple[float, float], float]


def best_setting(surface: Surface) -> tuple[float, float]:
    """The most accurate (gamma, C); of equals, the smoothest."""
    return min(surface, key=lambda setting: (-round(surface[setting], 9), setting[1], setting[0]))
