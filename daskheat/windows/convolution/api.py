"""`convolve`: each block takes its halo, and sums its windows directly or by overlap-save FFT."""

import math
from numbers import Number
from typing import Any

import numpy as np

from daskheat.core.adapter import Array, inline, meta_like
from daskheat.core.arguments import as_choice, as_dense, require_known_chunks
from daskheat.core.graph import Graph, budget_of
from daskheat.core.kinds import keeps_kind
from daskheat.core.workers import is_on_gpu
from daskheat.indexing.cuts import Sizes, merge
from daskheat.windows.arguments import as_axes
from daskheat.windows.convolution.kernels import convolve_block
from daskheat.windows.convolution.plan import plan_passes
from daskheat.windows.graph import regroup, stream_frames
from daskheat.windows.halo.boundaries import as_padded, as_sides
from daskheat.windows.halo.exchange import build_block
from daskheat.windows.halo.padding import padded_blocks, with_constant_for_none
from daskheat.windows.plan.chunks import fit_result, resized
from daskheat.windows.weights import as_host_array


def _as_factors(kernel: Any, axes: list[int], ndim: int) -> list[np.ndarray]:
    """Return arrays with all of x's axes, whose product is the kernel."""
    by_axis = isinstance(kernel, tuple) and all(np.ndim(x) for x in kernel)
    parts = [as_host_array(x, "kernel") for x in (kernel if by_axis else [kernel])]
    if [x.ndim for x in parts] != ([1] * len(axes) if by_axis else [len(axes)]):
        shapes = " and ".join(str(x.shape) for x in parts)
        raise ValueError(
            f"kernel must have one axis for each of the {len(axes)} axes {axes}, or be a tuple of "
            f"as many 1-D arrays, got {'a tuple of shapes' if by_axis else 'shape'} {shapes}; name "
            "the axes to convolve along with axes="
        )
    if any(x.dtype.kind not in "biufc" for x in parts):
        raise TypeError(f"kernel must hold numbers, got {kernel!r}")
    if not all(x.size for x in parts):
        raise ValueError(f"kernel must not be empty, got shape {tuple(x.shape for x in parts)}")
    owns = [[axis] for axis in axes] if by_axis else [axes]
    return [
        np.moveaxis(x[..., *[None] * (ndim - x.ndim)], range(x.ndim), own)
        for x, own in zip(parts, owns, strict=True)
    ]


def _depths(mode: str, shape: Sizes, sizes: Sizes, axes: list[int]) -> list[tuple[int, int]]:
    """Return the cells that the windows reach before and after the array."""
    if mode != "valid":
        return [(n // 2, (n - 1) // 2) if mode == "same" else (n - 1, n - 1) for n in sizes]
    excess = [
        size - n if axis in axes else 0
        for axis, (n, size) in enumerate(zip(shape, sizes, strict=True))
    ]
    if min(excess) < 0 < max(excess):
        raise ValueError(
            f"mode='valid' needs x or the kernel to be at least as long as the other on every "
            f"axis, got shapes {shape} and {sizes}; use 'same' or 'full'"
        )
    return [(max(0, n), max(0, n)) for n in excess]


@keeps_kind
def convolve(
    x: Any,
    kernel: Any,
    mode: str = "same",
    *,
    axes: Any = None,
    boundary: Any = 0,
    method: str = "auto",
) -> Array:
    """Convolve an array with a kernel, which may be longer than its chunks.

    The values and the dtype are those of ``scipy.signal.convolve(..., method="direct")``. With any
    ``method``, integers stay exact, and a NaN, an infinity or a huge fill value spoils only the
    cells whose window holds it. Sums are taken in double precision.

    Parameters
    ----------
    x : array_like
        Numbers, in dense NumPy or CuPy chunks of any known sizes.
    kernel : array_like or tuple of 1-D arrays
        In memory, with one axis for each of ``axes``. A tuple stands for its outer product.
    mode : {"same", "full", "valid"}
        The result has ``x``'s shape; or a cell for every window that meets ``x``; or one for every
        place at which the smaller of the two lies inside the larger.
    axes : int or tuple of int, optional
        The axes to convolve along, by default all.
    boundary : str, number, Profile, tuple or dict
        What lies beyond the array, as for `halo`. ``"none"`` means 0, and ``"valid"`` needs none.
    method : {"auto", "direct", "fft"}
        ``"auto"`` takes the cheapest of direct sums, sums along one axis after another if the
        kernel is an outer product, and FFTs of overlapping pieces.

    Returns
    -------
    dask.array.Array
        In ``x``'s chunks, but for those at the end of an axis whose length changes.

    See Also
    --------
    rolling : Weighted sums and means that skip NaN.

    Notes
    -----
    ``"auto"`` sums directly up to 192 weights in a pass, or 16 on a GPU. An FFT spreads its
    rounding over all cells, so each piece is checked: a window's error is proportional to at most
    1,024 times the largest cell that it weighs, and a window of zeros gives 0. A piece with an
    infinity, with values beyond 1e120, or with huge integers is summed directly, which is slower.

    A task holds the kernel, and a block with the kernel's reach around it.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.convolve(da.arange(5, chunks=2), [1, 0, -1], boundary="periodic").compute()
    array([-3,  2,  2,  2, -3])
    """
    x, mode = as_dense(x, "x"), as_choice(mode, "mode", ("same", "full", "valid"))
    method = as_choice(method, "method", ("auto", "direct", "fft"))
    require_known_chunks(x, "x")
    if x.dtype.kind not in "biufc":
        raise TypeError(f"convolve needs numbers, got x of dtype {x.dtype}; convert it with astype")
    axes = as_axes(range(x.ndim) if axes is None else axes, x.ndim)
    factors = _as_factors(kernel, axes, x.ndim)
    if not all(x.shape[axis] for axis in axes):
        raise ValueError(f"x must not be empty along the axes {axes}, got shape {x.shape}")
    dtype = np.result_type(x.dtype, *(y.dtype for y in factors)).newbyteorder("=")
    # Integers wrap around in 64 bits as they would in fewer, so the final cast is exact.
    work = np.result_type(dtype, float) if dtype.kind in "fc" else np.dtype(np.int64)
    sizes = np.broadcast_shapes(*(y.shape for y in factors))
    depths = tuple(_depths(mode, x.shape, sizes, axes))
    sides = with_constant_for_none(as_sides(boundary, x.ndim), 0)
    sides = as_sides(0, x.ndim) if mode == "valid" else sides
    # A constant such as NaN, or a rule that negates, may need the result's dtype.
    rules = [rule for axis in axes for rule in sides[axis]]
    if any(y == "odd" if isinstance(y, str) else not isinstance(y, Number) or y for y in rules):
        x = x.astype(dtype)

    passes = plan_passes([np.flip(y) for y in factors], method, is_on_gpu(x))
    passes = [y._replace(weights=y.weights.astype(work)) for y in passes]
    lengths = [
        n + sum(pair) - size + 1 for n, pair, size in zip(x.shape, depths, sizes, strict=True)
    ]
    budget = budget_of(dtype, x)
    chunks = fit_result(tuple(map(resized, x.chunks, lengths)), budget, axes)
    # Blocks far shorter than the kernel would each read and transform all of it again.
    working = list(chunks)
    for axis in axes:
        across = math.prod(map(max, working)) // max(working[axis])
        working[axis] = merge(chunks[axis], min(2 * sizes[axis], budget.cells // max(1, across)))

    padded = as_padded(x, x.shape, depths, sides)
    graph = Graph(
        padded.inputs, "convolve", padded.axes, [*padded.walls.items()], passes, dtype, working
    )
    blocks = padded_blocks(graph, "convolve-edges", padded, working, [n - 1 for n in sizes])
    shared, grid = graph.constant("convolve-kernel", passes), list(map(len, working))
    for index, arguments in blocks:
        graph.add(
            "convolve", index, convolve_block, inline(build_block, *arguments), shared, work, dtype
        )
    stream_frames(graph, "convolve", grid, axes, [x])
    return regroup(graph.array("convolve", working, meta_like(x, dtype)), chunks)
