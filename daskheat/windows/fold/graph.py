"""The tasks of overlap-add: each chunk of windows is folded alone, and the parts are summed."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from daskheat.core.adapter import Array, List, TaskRef, block_of, meta_like
from daskheat.core.graph import Graph
from daskheat.indexing.cuts import Chunks
from daskheat.indexing.pieces import Index, Piece
from daskheat.indexing.trees import reduce_tree
from daskheat.windows.fold.kernels import add_parts, finish_block, fold_part
from daskheat.windows.fold.plan import Share, folded_sizes, places, shares
from daskheat.windows.graph import WindowSource, stream_frames
from daskheat.windows.plan.chunks import fit_result
from daskheat.windows.plan.geometry import Windows

# The most parts that one task adds up, so that no worker holds all parts of long windows.
_FAN_IN = 16


def default_chunks(
    w: Array, windows: dict[int, Windows], lengths: dict[int, int], itemsize: int
) -> Chunks:
    """Return the result's chunks if none are asked for, counted as by `WindowSource`."""
    source = WindowSource(w)
    natural = tuple(
        folded_sizes(windows[a], sizes, lengths[a]) if a in windows else sizes
        for a, sizes in enumerate(source.chunks[: w.ndim - len(windows)])
    )
    return fit_result(natural, source.budget.of(itemsize), windows)


def fold_graph(
    w: Array,
    windows: dict[int, Windows],
    chunks: Chunks,
    mean: bool,
    working: np.dtype,
    fill: np.generic,
    weights: np.ndarray | None,
) -> Array:
    """Return the folded array in ``chunks``, added up in the dtype ``working``."""
    ndim = len(chunks)
    others = [a for a in range(ndim) if a not in windows]
    source = WindowSource(w)
    choices = mean, fill.dtype, fill.tobytes(), weights
    graph = Graph([w], "fold", list(windows.items()), chunks, *choices)
    shared = None if weights is None else graph.constant("fold-weights", weights)

    known = [a for a in range(ndim) if not np.isnan(w.shape[a])]
    placed = {a: places(a, windows[a], chunks[a]) for a in windows}
    plain = {a: source.plain_pieces(a, chunks[a]) for a in others}
    folded = {
        a: shares(windows[a], source.chunks[a], widths, chunks[a])
        for a, widths in zip(windows, source.chunks[ndim:], strict=True)
    }
    for index in np.ndindex(*map(len, chunks)):
        reads = product(
            product(*(plain[a][index[a]] for a in others)),
            product(*(folded[a][index[a]] for a in windows)),
        )
        parts = []
        for number, (pieces, choice) in enumerate(reads):
            by_axis = dict(zip(windows, choice, strict=True))
            chunk, read, target = _locate(dict(zip(others, pieces, strict=True)), by_axis)
            corner = tuple(source.bounds[a][chunk[a]] for a in range(ndim, w.ndim))
            arguments = block_of(w, *chunk), read, tuple(by_axis.items()), working, shared, corner
            parts.append((target, graph.add("fold-part", (*index, number), fold_part, *arguments)))
        where = tuple(placed[a][index[a]] for a in windows)
        sides = {a: chunks[a][index[a]] for a in known}
        few = _add_in_groups(graph, index, sides, parts)
        graph.add("fold", index, finish_block, sides, where, *few, mean, fill, shared)
    stream_frames(graph, "fold", list(map(len, chunks)), windows, [w])
    return graph.array("fold", source.restore_unknown(chunks), meta_like(w, fill.dtype))


def _locate(
    pieces: dict[int, Piece], by_axis: dict[int, Share]
) -> tuple[tuple[int, ...], Index, Index]:
    """Return a part's chunk of windows, what it reads there, and where in the block it goes."""
    rows = {a: (piece.chunk, piece.source, piece.target) for a, piece in pieces.items()}
    rows |= {a: (share.count_chunk, share.numbers, share.target) for a, share in by_axis.items()}
    chunk, read, target = zip(*(rows[a] for a in sorted(rows)), strict=True)
    return (
        chunk + tuple(share.offset_chunk for share in by_axis.values()),
        read + tuple(share.offsets for share in by_axis.values()),
        target,
    )


def _add_in_groups(
    graph: Graph,
    index: tuple[int, ...],
    lengths: dict[int, int],
    parts: list[tuple[Index, TaskRef]],
) -> tuple[tuple[Index, ...], List]:
    """Return few enough targets and parts for one task, with the same sum."""

    def arguments(group: Sequence[tuple[Index, TaskRef]]) -> tuple[tuple[Index, ...], List]:
        return tuple(target for target, _ in group), List(*(part for _, part in group))

    def add(node: tuple[int, int], group: Sequence[tuple[Index, TaskRef]]) -> tuple[Index, TaskRef]:
        return (), graph.add("fold-sum", (*index, *node), add_parts, lengths, *arguments(group))

    return arguments(reduce_tree(parts, _FAN_IN, add, leave=_FAN_IN))
