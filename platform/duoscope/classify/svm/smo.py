"""The dual of a soft-margin SVM, solved for every class pair, fold and C over one shared kernel matrix.

This is sequential minimal optimisation with second-order working set selection (Fan, Chen and Lin, 2005),
stopped at libsvm's tolerance. It is here because a search solves thousands of near-identical problems: each
pair's kernel is gathered once for all folds, and each C starts from the solution of the one before.
"""

import numpy as np
from numba import njit

TOLERANCE = 1e-3
#: Stands in for infinity, which `fastmath` assumes away.
_FAR = np.float32(1e30)
_compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@_compiled
def solve_pairs(
    kernel: np.ndarray, starts: np.ndarray, training: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One-against-one SVMs.

    Args:
        kernel: (n, n) float32 with ones on the diagonal, its rows sorted by class.
        starts: (m + 1,) where each class's rows begin.
        training: (folds, n) what each row's C is multiplied by in each fold: 0 for a row that is held out.
        costs: (c,) values of C, ascending.

    Returns:
        Coefficients (folds, c, m - 1, n) in libsvm's layout, where a row of class a keeps the one for its
        pair with class b at b if b < a, else at b - 1; and intercepts (folds, c, pairs). A positive
        decision value favours the pair's first class.
    """
    classes = len(starts) - 1
    coefficients = np.zeros((len(training), len(costs), classes - 1, len(kernel)), np.float32)
    intercepts = np.zeros((len(training), len(costs), classes * (classes - 1) // 2), np.float32)
    pair = 0
    for a in range(classes):
        for b in range(a + 1, classes):
            first = starts[a + 1] - starts[a]
            size = first + starts[b + 1] - starts[b]
            rows = np.empty(size, np.uint64)
            for t in range(size):
                rows[t] = starts[a] + t if t < first else starts[b] + t - first
            block = np.empty((size, size), np.float32)
            for t in range(size):
                source, target = kernel[rows[t]], block[t]
                for s in range(size):
                    target[s] = source[rows[s]]
            signed, gradient, lower, upper = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
            for fold in range(len(training)):
                for t in range(size):
                    signed[t], gradient[t] = 0.0, 1.0 if t < first else -1.0
                for c in range(len(costs)):
                    for t in range(size):
                        bound = costs[c] * training[fold, rows[t]]  # a held-out row stays at zero
                        lower[t], upper[t] = (0.0, bound) if t < first else (-bound, 0.0)
                    intercepts[fold, c, pair] = _optimise(block, signed, gradient, lower, upper)
                    for t in range(size):
                        coefficients[fold, c, b - 1 if t < first else a, rows[t]] = signed[t]
            pair += 1
    return coefficients, intercepts


@_compiled
def _optimise(
    kernel: np.ndarray, signed: np.ndarray, gradient: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> float | np.floating:
    """Improve `signed` (y times alpha) and `gradient` (y - kernel @ signed) in place. Returns the intercept.

    Bounds act through penalties and not branches, and each loop does one thing, so that all of them vectorise.
    """
    size = len(signed)
    no_rise, no_fall = np.empty(size, np.float32), np.empty(size, np.float32)
    rising, falling, gains = (
        np.empty(size, np.float32),
        np.empty(size, np.float32),
        np.empty(size, np.float32),
    )
    rising_bits, falling_bits, gain_bits = rising.view(np.int32), falling.view(np.int32), gains.view(np.int32)
    for t in range(size):
        no_rise[t] = 0 if signed[t] < upper[t] else _FAR
        no_fall[t] = 0 if signed[t] > lower[t] else _FAR
    highest, lowest = -_FAR, _FAR
    for _ in range(max(10_000_000, 100 * size)):
        _violations(gradient, no_rise, no_fall, rising, falling)
        i = _argmax(rising_bits)
        highest, row_i = rising[i], kernel[i]
        _gains(highest, falling, row_i, gains)
        j = _argmax(gain_bits)
        # Only when the chosen pair is within the tolerance can all pairs be.
        if highest + falling[j] < TOLERANCE:
            lowest = -falling[_argmax(falling_bits)]
            if highest - lowest < TOLERANCE:
                break
        room_i, room_j = upper[i] - signed[i], signed[j] - lower[j]
        step = min((gradient[i] - gradient[j]) / max(2.0 - 2.0 * row_i[j], 1e-12), room_i, room_j)
        signed[i] = upper[i] if step == room_i else signed[i] + step
        signed[j] = lower[j] if step == room_j else signed[j] - step
        no_rise[i], no_fall[i] = (0 if signed[i] < upper[i] else _FAR), 0
        no_rise[j], no_fall[j] = 0, (0 if signed[j] > lower[j] else _FAR)
        _descend(gradient, row_i, kernel[j], step)

    total, free = 0.0, 0
    for t in range(size):
        if lower[t] < signed[t] < upper[t]:
            total, free = total + gradient[t], free + 1
    if free:
        return total / free
    if highest < -_FAR / 2 or lowest > _FAR / 2:  # the fold lacks one of the two classes, or both
        return (highest > -_FAR / 2) * 1.0 - (lowest < _FAR / 2) * 1.0
    return (highest + lowest) / 2


@_compiled
def _descend(gradient: np.ndarray, row_i: np.ndarray, row_j: np.ndarray, step: float) -> None:
    """Update the gradient for a step that raises row i and lowers row j."""
    for t in range(len(gradient)):
        gradient[t] -= step * (row_i[t] - row_j[t])


@_compiled
def _violations(
    gradient: np.ndarray, no_rise: np.ndarray, no_fall: np.ndarray, rising: np.ndarray, falling: np.ndarray
) -> None:
    """The gradients of the rows that may rise, and minus those of the rows that may fall."""
    for t in range(len(gradient)):
        value = np.float32(gradient[t])
        rising[t], falling[t] = value - no_rise[t], -value - no_fall[t]


@_compiled
def _gains(highest: np.float32, falling: np.ndarray, row_i: np.ndarray, gains: np.ndarray) -> None:
    """How much the objective would gain from each partner of row i."""
    zero, least = np.float32(0), np.float32(1e-12)
    for t in range(len(gains)):
        gap, curvature = highest + falling[t], np.float32(1) - row_i[t]
        gap = gap if gap > zero else zero
        gains[t] = gap * gap / (curvature if curvature > least else least)


@_compiled
def _largest(bits: np.ndarray) -> np.int32:
    """The bits of the largest of some float32, found as integers: a maximum of floats does not vectorise."""
    best = np.int32(-(2**31))
    for t in range(len(bits)):
        key = np.int32(bits[t] ^ ((bits[t] >> 31) & 0x7FFFFFFF))
        best = key if key > best else best
    return np.int32(best ^ ((best >> 31) & 0x7FFFFFFF))


@_compiled
def _argmax(bits: np.ndarray) -> np.int32:
    """The last position of the largest of some float32, which are given as their bits."""
    wanted, found = _largest(bits), np.int32(0)
    for t in range(len(bits)):
        position = np.int32(t) if bits[t] == wanted else np.int32(0)
        found = position if position > found else found
    return found
