"""Padding a whole array with NumPy, and strategies for depths and boundaries."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from daskheat.windows.stencil.plan import HOST

MODES = {"periodic": "wrap", "reflect": "symmetric", "mirror": "reflect", "nearest": "edge"}
PADDING = (*MODES, 0, 7)


def depths(ndim, deepest):
    """``(before, after)`` for each axis."""
    return st.tuples(*[st.tuples(st.integers(0, deepest), st.integers(0, deepest))] * ndim)


def boundaries(ndim, rules=(*PADDING, "none")):
    """``(before, after)`` for each axis, as often equal as not."""
    rule = st.sampled_from(rules)
    return st.tuples(*[st.one_of(rule.map(lambda r: (r, r)), st.tuples(rule, rule))] * ndim)


def widths(depth, boundary):
    """Return the cells that `pad` adds on each side."""
    return [
        [0 if rule == "none" else n for n, rule in zip(pair, rules, strict=True)]
        for pair, rules in zip(depth, boundary, strict=True)
    ]


def pad(a, depth, boundary):
    """Pad one axis after the other, each side by its own rule."""
    for axis, (pair, rules) in enumerate(zip(widths(depth, boundary), boundary, strict=True)):
        parts = [a]
        for side, (n, rule) in enumerate(zip(pair, rules, strict=True)):
            if n:
                width = [(n, n) if i == axis else (0, 0) for i in range(a.ndim)]
                how = {"mode": MODES[rule]} if rule in MODES else {"constant_values": rule}
                ghosts = np.pad(a, width, **how).take(range(-n, 0) if side else range(n), axis)
                parts.insert(side * len(parts), ghosts)
        a = np.concatenate(parts, axis)
    return a


@contextmanager
def any_stencil_layout(data):
    """Draw whether small blocks are stepped in tiles, and whether tasks cut out their edges."""
    tiny = HOST._replace(block=20, tile_bytes=64)
    with (
        mock.patch("daskheat.windows.stencil.api.HOST", data.draw(st.sampled_from([HOST, tiny]))),
        mock.patch("daskheat.windows.stencil.plan._TILE_TO_HALO", 0),
        mock.patch("daskheat.indexing.pieces.SMALL_CHUNK_BYTES", data.draw(st.integers(0, 99))),
    ):
        yield
