"""What each of daskheat's classes shows in a notebook."""

import math
from collections.abc import Mapping, Sequence

from daskheat.display.picture import Axis, Picture, as_text
from daskheat.indexing.cuts import Chunks, Sizes, ceil_div

_MOST_BARS = 10


def _card(title: str, facts: Mapping[str, object], picture: str) -> str:
    """Return a table of facts beside a picture, styled by the notebook as Dask's arrays are."""
    rows = "".join(
        f"<tr><th>{as_text(label)}</th><td>{as_text(value)}</td></tr>"
        for label, value in facts.items()
    )
    # The classes keep MathJax from typesetting a name with dollar signs in it.
    return (
        '<table class="tex2jax_ignore mathjax_ignore"><tr>'
        '<td><table style="border-collapse: collapse">'
        f'<thead><tr><th colspan="2">{as_text(title)}</th></tr></thead><tbody>{rows}</tbody>'
        f'</table></td><td style="text-align: left">{picture}</td></tr></table>'
    )


def _grid(counts: Sequence[int]) -> str:
    total = f"{math.prod(counts):,}"
    return f"{total} as {tuple(counts)}" if len(counts) > 1 else total


def _tile_facts(chunks: Chunks) -> dict[str, object]:
    return {
        "Shape": tuple(map(sum, chunks)),
        "Tiles": _grid([len(sizes) for sizes in chunks]),
        "Largest tile": tuple(map(max, chunks)),
    }


def tiling_card(
    title: str,
    chunks: Chunks,
    dtype: str,
    split: int | None,
    ranks: Sizes,
    owners: Sequence[int],
    diagonal: bool = False,
) -> str:
    """Show a tiling. ``owners`` are the ranks of the tiles along ``split``."""
    picture = Picture([Axis.of_sizes(sizes) for sizes in chunks], keep=split)
    picture.tiles(lambda index: 0 if split is None else owners[index[split]], "rank")
    if diagonal:
        picture.diagonal()
    empty = f" ({ranks.count(0):,} empty)" if 0 in ranks else ""
    facts = {"Split axis": split, "Ranks": f"{len(ranks) or 1:,}{empty}", "Data type": dtype}
    return _card(title, _tile_facts(chunks) | facts, picture.html())


def block_grid_card(shape: Sizes, partitions: Sizes, blocks: Sizes, padding: Sizes) -> str:
    """Show a grid without listing its blocks, of which there may be any number."""
    axes = list(map(Axis.of_partitions, shape, partitions, blocks))

    def device(index: list[int]) -> int:
        number = 0
        for axis in reversed(range(len(shape))):
            number = number * partitions[axis] + index[axis] // blocks[axis]
        return number

    picture = Picture(axes)
    picture.tiles(device, "device")
    picture.padding(padding)
    facts = {
        "Shape": shape,
        "Devices": _grid(partitions),
        "Blocks": _grid([axis.count for axis in axes]),
        "Largest block": tuple(ceil_div(axis.length, axis.count) for axis in axes),
        "Padding": padding,
    }
    return _card("BlockGrid", facts, picture.html())


def qr_card(shape: Sizes, tiles: Chunks, dtype: str, panels: int, reflectors: int) -> str:
    """Show the tiles of a factorization, and where R lies among them."""
    tiles = tuple(sizes or (0,) for sizes in tiles)
    picture = Picture([Axis.of_sizes(sizes) for sizes in tiles])
    picture.tiles()
    picture.upper_triangle("R")
    facts = {
        "Shape": shape,
        "R": (min(shape), shape[1]),
        "Q": f"implicit, block reflectors: {reflectors:,}",
        "Panels": f"{panels:,}",
        "Data type": dtype,
    }
    return _card("QRFactorization", _tile_facts(tiles) | facts, picture.html())


def lu_card(widths: Sizes, dtype: str, factors_dtype: str) -> str:
    """Show the full-height panels of a factorization, and where L and U lie among them."""
    tiles = (sum(widths),), widths or (0,)
    picture = Picture([Axis.of_sizes(sizes) for sizes in tiles])
    picture.tiles()
    picture.lower_triangle("L")
    picture.upper_triangle("U")
    facts = {
        "Shape": (sum(widths),) * 2,
        "Panels": f"{len(widths):,}",
        "Widest panel": max(tiles[1]),
        "Data type": dtype,
        "Factors": factors_dtype,
    }
    return _card("LUFactorization", facts, picture.html())


def cholesky_card(tiles: Chunks, dtype: str) -> str:
    """Show the tiles of a factorization, and where L lies among them."""
    picture = Picture([Axis.of_sizes(sizes) for sizes in tiles])
    picture.tiles()
    picture.lower_triangle("L")
    return _card("CholeskyFactorization", _tile_facts(tiles) | {"Data type": dtype}, picture.html())


def tensor_card(
    facts: Mapping[str, object], names: Sequence[str], chunks: Sequence[Sequence[int]]
) -> str:
    """Show the boxes of coordinates that a sparse tensor's chunks hold."""
    picture = Picture(list(map(Axis.of_sizes, chunks, names)))
    picture.tiles()
    grid = _grid([len(sizes) for sizes in chunks])
    return _card("Tensor", {**facts, "Chunks": grid}, picture.html())


def eof_card(facts: Mapping[str, object], shares: Sequence[float] | None) -> str:
    """Show an analysis; once it is computed, with a bar for each of the first modes' ``shares``."""
    if shares is None:
        return _card("EOF", facts, "Lazy: <code>compute()</code> shows the variance explained.")
    bars = "".join(
        f'<div>{mode}: <span style="display: inline-block; height: 0.8em; background: currentColor;'
        f' opacity: 0.5; width: {200 * share / (shares[0] or 1):.0f}px"></span> {share:.1%}</div>'
        for mode, share in enumerate(shares[:_MOST_BARS])
    )
    return _card("EOF", {**facts, "Variance explained": f"{sum(shares):.1%}"}, bars)
