"""Bounding boxes of blocks, which tell without any data which blocks can meet."""

import math
from collections.abc import Iterable
from itertools import product

import numpy as np

from daskheat.fibers.table import GREATEST, LEAST, places_in_runs

#: For each axis, the coordinates at which a new block begins. The outer blocks are open-ended.
Cuts = tuple[tuple[int, ...], ...]
#: ``boxes[i, 0]`` and ``boxes[i, 1]`` are the least and the greatest coordinates that block ``i``
#: may hold, in row-major order. A block is empty if they are the wrong way round on any axis.
Boxes = np.ndarray


def cut_only(axis: int, inner: Iterable[int], ndim: int) -> Cuts:
    """Return the grid that is cut along one axis."""
    return tuple(tuple(map(int, inner)) if a == axis else () for a in range(ndim))


def count_blocks(cuts: Cuts) -> int:
    """Return the number of blocks in a grid."""
    return math.prod(len(inner) + 1 for inner in cuts)


def cells(cuts: Cuts) -> Boxes:
    """Return the boxes that the cuts alone give."""
    lows = list(product(*((LEAST, *inner) for inner in cuts)))
    highs = list(product(*((*(cut - 1 for cut in inner), GREATEST) for inner in cuts)))
    return np.stack([np.array(lows, np.int64), np.array(highs, np.int64)], axis=1)


def around(points: np.ndarray) -> np.ndarray:
    """Return the one box around the rows of ``points``."""
    return np.array([points.min(axis=0, initial=GREATEST), points.max(axis=0, initial=LEAST)])


def reach(boxes: Boxes, cuts: Cuts) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each box and axis, the first block of a grid that it meets, and how many."""
    ends = np.empty_like(boxes)
    for axis, inner in enumerate(cuts):
        ends[..., axis] = np.searchsorted(np.array(inner, np.int64), boxes[..., axis], "right")
    return ends[:, 0], np.where(boxes[:, 0] <= boxes[:, 1], ends[:, 1] - ends[:, 0] + 1, 0)


def regroup(boxes: Boxes, cuts: Cuts) -> Boxes:
    """Return the boxes of a grid's blocks, once they hold what ``boxes`` held."""
    firsts, counts = reach(boxes, cuts)
    # The box and the block of each piece into which the grid cuts the boxes.
    sources, targets = np.arange(len(boxes)), np.zeros(len(boxes), np.int64)
    for axis, inner in enumerate(cuts):
        copies = counts[sources, axis]
        sources, targets = sources.repeat(copies), targets.repeat(copies)
        targets = targets * (len(inner) + 1) + firsts[sources, axis] + places_in_runs(copies)
    limits = cells(cuts)
    result = np.empty_like(limits)
    result[:, 0], result[:, 1] = GREATEST, LEAST
    np.minimum.at(result[:, 0], targets, np.maximum(boxes[sources, 0], limits[targets, 0]))
    np.maximum.at(result[:, 1], targets, np.minimum(boxes[sources, 1], limits[targets, 1]))
    return result


def crowding(boxes: Boxes, cuts: Cuts) -> float:
    """Return how many boxes' worth the fullest block would get, if each box is evenly filled."""
    firsts, counts = reach(boxes, cuts)
    loads = np.zeros([len(inner) + 1 for inner in cuts])
    for first, count in zip(firsts, counts, strict=True):
        if count.all():
            loads[tuple(map(slice, first, first + count))] += 1 / count.prod()
    return float(loads.max())
