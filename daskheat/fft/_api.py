"""NumPy's signatures, and the checks of their arguments."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_axis, as_choice, as_dense, as_int, require_known_chunks
from daskheat.core.graph import budget_of
from daskheat.core.kinds import keeps_kind
from daskheat.core.rechunk import empty_array, rechunk_exactly
from daskheat.fft._graph import Transform, with_mirror_image
from daskheat.fft._plan import Step, next_steps
from daskheat.windows.arguments import as_list
from daskheat.windows.plan.chunks import fit_result, resized


def _as_steps(name: str, a: Array, s: Any, axes: Any) -> list[Step]:
    """Return the 1-D transforms that NumPy's function ``name + "n"`` takes, in its order."""
    lengths = None if s is None else as_list(s)
    if axes is None:
        axes = range(-(a.ndim if lengths is None else len(lengths)), 0)
    axes = [as_axis(axis, a.ndim) for axis in as_list(axes)]
    lengths = [None] * len(axes) if lengths is None else lengths
    if len(lengths) != len(axes):
        raise ValueError(f"s must have one length for each of the axes {axes}, got {s!r}")
    if not axes and "r" in name:
        raise ValueError(f"axes must name at least one axis for a real transform, got {axes}")
    names = [*[name.replace("r", "")] * (len(axes) - 1), name]
    steps = []
    for own, axis, length in zip(names, axes, lengths, strict=False):
        whole = a.shape[axis]
        if length is None:
            length = 2 * (whole - 1) if own == "irfft" else whole
        elif (length := as_int(length, "a transform's length")) == -1:
            length = whole
        if length < 1:
            raise ValueError(
                f"a transform's length must be at least 1, got {length} on axis {axis}"
            )
        steps.append(Step(own, axis, length))
    return steps if name == "irfft" else steps[::-1]


def _result(a: Array, steps: Sequence[Step], norm: str, dtype: np.dtype) -> Array:
    """Return ``a`` after steps along different axes."""
    work = np.result_type(dtype, np.complex64)
    budget, lengths = budget_of(work, a), list(a.shape)
    for step in steps:
        lengths[step.axis] = step.result_length
    axes = [step.axis for step in steps]
    chunks = fit_result(tuple(map(resized, a.chunks, lengths)), budget.of(dtype.itemsize), axes)
    if not math.prod(lengths):
        return empty_array(a.real.astype(dtype), chunks)
    if not a.size:
        raise ValueError(f"a must not be empty along the axes {axes}, got shape {a.shape}")
    transform = Transform(norm, work, budget)
    # A real array's transform is half redundant, so only the other half is worked out and moved.
    first, *along = next_steps(steps, a.chunks, budget)
    if a.dtype.kind != "c" and steps[0].name == "fft" and len(along) + 1 < len(steps):
        rest = [step for step in steps if step != first]
        half = transform.of(a, [first._replace(name="rfft"), *rest])
        return with_mirror_image(half, [*(step.axis for step in rest), first.axis], chunks)
    return rechunk_exactly(transform.of(a, steps), chunks).astype(dtype)


def _transform(name: str, a: Any, s: Any, axes: Any, norm: Any, out: None) -> Array:
    a = as_dense(a, "a")
    require_known_chunks(a, "a")
    norm = as_choice("backward" if norm is None else norm, "norm", ("backward", "ortho", "forward"))
    if out is not None:
        raise TypeError("out must be None, as a Dask array is never written to; use the result")
    if a.dtype.kind not in ("biuf" if name == "rfft" else "biufc"):
        wanted = "real numbers; use fft for complex ones" if a.dtype.kind == "c" else "numbers"
        raise TypeError(f"a has dtype {a.dtype}, but the transform needs {wanted}")
    if not (steps := _as_steps(name, a, s, axes)):
        return a.copy()
    # An axis that is named twice is transformed twice.
    is_repeated = len({step.axis for step in steps}) < len(steps)
    for group in zip(steps) if is_repeated else [steps]:
        dtype = np.result_type(a.dtype, 1j)
        if group[-1].name == "irfft":
            dtype = np.result_type(np.empty(0, dtype if group[:-1] else a.dtype).real.dtype, 1.0)
        a = _result(a, group, norm, dtype.newbyteorder("="))
    return a


def _along_one(name: str, a: Any, n: Any, axis: Any, norm: Any, out: None) -> Array:
    length = None if n is None else [as_int(n, "n", 1)]
    return _transform(name, a, length, [as_int(axis, "axis")], norm, out)


@keeps_kind
def fft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.fft`` does, along an axis with any chunks.

    An axis that no task can hold is transformed in tiles, which moves the data three times. One of
    prime length takes three such transforms, each about twice as long.

    Parameters
    ----------
    a : array_like
        Numbers, in dense NumPy or CuPy chunks of any known sizes.
    n : int, optional
        The axis is first cut to this length, or filled up with zeros.
    axis : int
        The axis to transform.
    norm : {"backward", "ortho", "forward"}, optional
        Which direction is divided by ``n``: by default the inverse. ``"ortho"`` divides both by
        its square root.
    out : None
        Only for NumPy's signature.

    Returns
    -------
    dask.array.Array
        In NumPy's dtype. An axis that keeps its length keeps its chunks.

    See Also
    --------
    fftn, rfft, daskheat.convolve

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.fft.fft(da.arange(4, chunks=1)).compute() + 0
    array([ 6.+0.j, -2.+2.j, -2.+0.j, -2.-2.j])
    """
    return _along_one("fft", a, n, axis, norm, out)


@keeps_kind
def fftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.fftn`` does, along axes with any chunks.

    A task transforms as many axes as it can hold whole, and the data moves between such groups.
    Nothing moves if each axis is one chunk. If the axes fit one task together, the data goes into
    whole frames and back. Each further group costs one exchange between all chunks, of half the
    size for real data. An exchange needs the whole array at once: workers spill it, but threads
    need the memory for it. The kernels are SciPy's or CuPy's.

    Parameters
    ----------
    a, norm, out
        As for `fft`.
    s : sequence of int, optional
        The ``n`` of `fft` for each of the ``axes``; -1 stands for the axis's own length.
    axes : sequence of int, optional
        By default all, or the last ``len(s)``.

    Returns
    -------
    dask.array.Array
        In NumPy's dtype. An axis that keeps its length keeps its chunks.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> dh.fft.fftn(da.ones((4, 6), chunks=(2, 3))).chunks
    ((2, 2), (3, 3))
    """
    return _transform("fft", a, s, axes, norm, out)


@keeps_kind
def ifft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.ifft`` does. The arguments and chunks are as for `fft`."""
    return _along_one("ifft", a, n, axis, norm, out)


@keeps_kind
def rfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.rfft`` does. The arguments and chunks are as for `fft`."""
    return _along_one("rfft", a, n, axis, norm, out)


@keeps_kind
def irfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.irfft`` does. The arguments and chunks are as for `fft`."""
    return _along_one("irfft", a, n, axis, norm, out)


@keeps_kind
def fft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.fft2`` does. The arguments and chunks are as for `fftn`."""
    return _transform("fft", a, s, axes, norm, out)


@keeps_kind
def ifft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.ifft2`` does. The arguments and chunks are as for `fftn`."""
    return _transform("ifft", a, s, axes, norm, out)


@keeps_kind
def rfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.rfft2`` does. The arguments and chunks are as for `fftn`."""
    return _transform("rfft", a, s, axes, norm, out)


@keeps_kind
def irfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.irfft2`` does. The arguments and chunks are as for `fftn`."""
    return _transform("irfft", a, s, axes, norm, out)


@keeps_kind
def ifftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.ifftn`` does. The arguments and chunks are as for `fftn`."""
    return _transform("ifft", a, s, axes, norm, out)


@keeps_kind
def rfftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.rfftn`` does. The arguments and chunks are as for `fftn`."""
    return _transform("rfft", a, s, axes, norm, out)


@keeps_kind
def irfftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: None = None
) -> Array:
    """Return what ``numpy.fft.irfftn`` does. The arguments and chunks are as for `fftn`."""
    return _transform("irfft", a, s, axes, norm, out)
