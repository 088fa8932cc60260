"""Time-stepped stencils that take several steps for each exchange of ghost cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from daskheat.backends.chunks import on_device, on_host
from daskheat.core.adapter import Array, meta_like, meta_of
from daskheat.core.arguments import (
    as_choice,
    as_dense,
    as_flag,
    as_int,
    require_known_chunks,
    require_same_device,
)
from daskheat.core.graph import Graph, budget_of
from daskheat.core.kinds import is_array, keeps_kind
from daskheat.core.rechunk import empty_array
from daskheat.windows.arguments import bind, parameters_of, signature_of
from daskheat.windows.halo.boundaries import Depths, Sides, as_depths, as_padded, as_sides, rules_of
from daskheat.windows.stencil.check import check_reach, screen_reach
from daskheat.windows.stencil.graph import add_steps
from daskheat.windows.stencil.kernels import Scheme
from daskheat.windows.stencil.plan import DEVICE, HOST, plan_stencil


@keeps_kind
def stencil(
    func: Callable[..., Any],
    x: Any,
    depth: Any,
    boundary: Any,
    *,
    steps: int = 1,
    fields: Sequence[Any] = (),
    field_boundary: Any = None,
    first_step: int = 0,
    steps_per_exchange: int | str = "auto",
    every: int | None = None,
    check: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Apply ``func`` ``steps`` times, with the ghost cells refilled before each.

    The result is bit for bit that of padding the whole array, applying ``func`` and cutting
    the padding off, step after step.

    Parameters
    ----------
    func : callable
        Takes a padded block of each array of ``x``, then of each field, and returns blocks of
        the same shape and dtype, whose outer ``depth`` cells are discarded. It may write to the
        blocks of ``x``. It must read no further than ``depth``, and not depend on a block's
        place or size. If it has a parameter ``step``, that gets the step's number.
    x : array_like or tuple of array_like
        Dense NumPy or CuPy chunks of known sizes. For a tuple of equal-shaped arrays, ``func``
        returns a tuple.
    depth, boundary
        As for `halo`. A list of boundaries gives one to each array; they must agree on where
        they are ``"none"``.
    steps : int, optional
        How many steps to take; 0 gives ``x``.
    fields : tuple of array_like, optional
        Read-only arrays that broadcast to the shape of ``x``.
    field_boundary : optional
        The fields' boundary, or a list of one for each. By default it is periodic where that of
        the first array of ``x`` is, and else nearest. Where ``x`` is not padded, no field is.
    first_step : int, optional
        The number of the first step.
    steps_per_exchange : int or "auto", optional
        How many steps one task takes, on a halo that many times as wide. ``"auto"`` weighs the
        repeated work against the cost of tasks, and joins small chunks meanwhile. An integer
        keeps the chunks of ``x``. The values do not depend on the choice.
    every : int, optional
        Give the states after steps ``every``, ``2 * every`` and so on, along a new first axis.
        Steps after the last of them are not taken. Each snapshot ends a task's run of steps, so a
        small ``every`` costs more exchanges.
    check : bool, optional
        How to look for reads further than ``depth``, which are a `ValueError`. By default a copy
        of ``func`` is tried now on a few small blocks of made-up values, and on a
        patch of the true ones when they are computed. ``True`` makes many more trials now, and
        also refuses a ``func`` that draws noise or cannot be tried. ``False`` makes none.
    **kwargs
        Passed to ``func`` whole, in every call. Arrays that go with the cells belong in ``fields``.

    Returns
    -------
    dask.array.Array or tuple of dask.array.Array
        Each array after the last step, in its own chunks. Under ``every`` it has a first axis of
        length ``steps // every``, in chunks of one.

    See Also
    --------
    halo : The padded blocks themselves.
    dask.array.map_overlap : One step.

    Notes
    -----
    An axis of depth 0 is never cut finer than the chunks of the first array, so one that is
    whole there may hold a vector's components. A task returns a block of every coupled array;
    where only such axes are left to cut, that may pass four times ``array.chunk-size``.

    In a stack of frames, each frame takes all its steps before the next is loaded. Only where the
    snapshots outnumber the stack's layers do all frames advance together.

    The check calls ``func`` on a small block with wide margins, and on the same block cut down to
    ``depth``, and compares the inner cells. By default it makes 6 to 33 such trials, spread over
    the step numbers, and refuses only a reach that does not depend on the values. The copy of
    ``func`` is made by pickling, so trials still reach a file, or a global of an imported module.
    ``check=True`` makes up to 96, some with NaN, and refuses any difference. Rounding that depends
    on the block is allowed, as is any read along an axis of depth 0 that is one chunk.

    Only the true values can judge a ``func`` that draws noise, needs a GPU, raises on made-up
    values, or reads as far as a velocity says. So by default, in the first and the last step, the
    task in the middle of the array shuffles the cells beyond ``depth`` around a small patch, and
    raises if the patch changes by more than noise. If the reach seems to depend on the values, it
    does so all over the array, where values are largest and at a NaN, and in the middle step too.

    The check can miss a read that only rare values or an untried step number cause, and one whose
    effect in a step is within 16 epsilons or within the noise.

    Examples
    --------
    >>> import dask.array as da
    >>> import daskheat as dh
    >>> def relax(u):
    ...     u[1:-1] = (u[:-2] + u[2:]) / 2
    ...     return u
    >>> rod = da.zeros(4, chunks=2)
    >>> dh.stencil(relax, rod, 1, {0: (100.0, 0.0)}, steps=200).compute().round(6)
    array([80., 60., 40., 20.])
    >>> dh.stencil(relax, rod, 1, {0: (100.0, 0.0)}, steps=4, every=2, check=True).compute()
    array([[50.  , 25.  ,  0.  ,  0.  ],
           [62.5 , 37.5 , 12.5 ,  6.25]])
    """
    # Copies keep the values that the key stands for, whatever the caller does later.
    kept = {
        k: v.copy() if isinstance(v, np.ndarray) or on_device(v) else v for k, v in kwargs.items()
    }
    unbound, func = func, bind(func, kept)
    arrays, fields = _operands(x, fields)
    first, count = arrays[0], len(arrays)
    depths = as_depths(depth, first.ndim)
    sides = _sides_of_each(boundary, count, first.ndim, "boundary", "array of x")
    sides += _field_sides(field_boundary, len(fields), sides[0])
    _require_equal_padding(sides, depths, count)
    steps, first_step = as_int(steps, "steps", 0), as_int(first_step, "first_step")
    per_exchange = None
    if isinstance(steps_per_exchange, str):
        as_choice(steps_per_exchange, "steps_per_exchange, unless an integer,", ["auto"])
    else:
        per_exchange = as_int(steps_per_exchange, "steps_per_exchange", 1)
    every = None if every is None else as_int(every, "every", 1)
    check, coupled = None if check is None else as_flag(check, "check"), isinstance(x, tuple)
    # An array without cells takes no steps, so no rule needs to extend it.
    padding = depths if first.size else ((0, 0),) * first.ndim
    operands = [
        as_padded(array, first.shape, padding, own, "boundary" if i < count else "field_boundary")
        for i, (array, own) in enumerate(zip([*arrays, *fields], sides, strict=True))
    ]
    takes_step = _takes_step(unbound, len(operands), kwargs)
    numbers = range(first_step, first_step + steps - steps % (every or 1))
    if not numbers or not first.size:
        snapshots = ((1,) * (steps // every) or (0,)) if every else None
        same = [empty_array(a, (snapshots, *a.chunks)) if snapshots else a.copy() for a in arrays]
        return tuple(same) if coupled else same[0]

    inputs, axes, walls = zip(*operands, strict=True)
    plan = plan_stencil(
        first.chunks,
        [sum(pair) for pair in depths],
        every or steps,
        per_exchange,
        budget_of(first.dtype, *inputs).of(sum(array.dtype.itemsize for array in arrays)),
        HOST if on_host(meta_of(first)) else DEVICE,
    )
    metas = tuple(map(meta_like, inputs))
    scheme = Scheme(metas, axes[:count], plan.tile, takes_step, coupled)
    if check:
        check_reach(func, scheme, operands, numbers)
    elif check is None:
        scheme = replace(scheme, check=screen_reach(func, scheme, operands, numbers))
    choices = func, axes, [list(own.items()) for own in walls], count, coupled, numbers, every, plan
    sources = [x for operand in operands for x in operand.inputs]
    # A block that is stepped by a single task is best left where its chunks are.
    owned = (1, 1) if len(list(plan.runs(numbers, every or steps))) > 1 else None
    graph = Graph(sources, "stencil", *choices, owned=owned, ordered=False)
    labels = [f"stencil-{i}" for i in range(count)] if coupled else ["stencil"]
    add_steps(graph, func, scheme, plan, numbers, every, operands, labels)
    lead = [(1,) * (steps // every)] if every else []
    results = tuple(map(graph.array, labels, ((*lead, *a.chunks) for a in arrays), metas))
    return results if coupled else results[0]


def _takes_step(func: Callable[..., Any], blocks: int, kwargs: Mapping[str, Any]) -> bool:
    """Tell whether ``func`` has a parameter ``step``. It must take the blocks and ``kwargs``."""
    takes_step = "step" in parameters_of(func)
    if takes_step and "step" in kwargs:
        raise TypeError(
            f"func's step gets each step's number, so it cannot be {kwargs['step']!r}; "
            "pass steps= or first_step=, or rename that parameter"
        )
    keywords = [*kwargs, *["step"] * takes_step]
    # A wrapper may supply some of the arguments of the function that it wraps.
    signature = signature_of(func, follow_wrapped=False)
    try:
        if signature is not None:
            signature.bind(*range(blocks), **dict.fromkeys(keywords))
    except TypeError as error:
        raise TypeError(
            f"func cannot take the {blocks} block(s) of x and fields, and the keyword arguments "
            f"{keywords}: {error}. Keywords that stencil does not know go to func"
        ) from None
    return takes_step


def _operands(x: Any, fields: Any) -> tuple[list[Array], list[Array]]:
    """Return the stepped arrays, and the fields with as many axes as those have."""
    if not isinstance(fields, tuple | list):
        raise TypeError(f"fields must be a tuple, got a {type(fields).__name__}; write (field,)")
    if isinstance(x, list) and any(is_array(item) for item in x):
        raise TypeError("x is a list of arrays; pass coupled arrays as a tuple, or stack them")
    given = {f"x[{i}]": item for i, item in enumerate(x)} if isinstance(x, tuple) else {"x": x}
    count = len(given)
    if not count:
        raise ValueError("x is an empty tuple; pass at least one array")
    given |= {f"fields[{i}]": field for i, field in enumerate(fields)}
    named = {name: as_dense(value, name) for name, value in given.items()}
    require_same_device(**named)
    arrays = list(named.values())
    shape = arrays[0].shape
    for i, (name, array) in enumerate(named.items()):
        require_known_chunks(array, name)
        if i < count and array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, but must have x[0]'s, {shape}")
        pairs = zip(array.shape[::-1], shape[::-1], strict=False)
        if array.ndim > len(shape) or any(n not in (1, full) for n, full in pairs):
            raise ValueError(f"{name} has shape {array.shape}, but must broadcast to x's, {shape}")
    lifted = [f[(None,) * (len(shape) - f.ndim)] if f.ndim < len(shape) else f for f in arrays]
    return arrays[:count], lifted[count:]


def _sides_of_each(boundary: Any, count: int, ndim: int, name: str, item: str) -> list[Sides]:
    if not isinstance(boundary, list):
        return [as_sides(boundary, ndim, name)] * count
    if len(boundary) != count:
        raise ValueError(
            f"a list as {name} needs one entry for each {item} ({count}), got {boundary!r}; "
            "use a tuple or dict to go by axis"
        )
    return [as_sides(entry, ndim, name) for entry in boundary]


def _field_sides(boundary: Any, count: int, of_x: Sides) -> list[Sides]:
    rules = list(map(rules_of, of_x))
    if boundary is None:
        boundary = tuple(
            tuple(rule if rule in ("periodic", "none") else "nearest" for rule in pair)
            for pair in rules
        )
    return [
        tuple(
            ("none" if rule[0] == "none" else before, "none" if rule[1] == "none" else after)
            for rule, (before, after) in zip(rules, sides, strict=True)
        )
        for sides in _sides_of_each(boundary, count, len(of_x), "field_boundary", "field")
    ]


def _require_equal_padding(sides: Sequence[Sides], depths: Depths, count: int) -> None:
    for i, own in enumerate(sides):
        for axis, end in np.ndindex(len(depths), 2):
            rule, lead = rules_of(own[axis])[end], rules_of(sides[0][axis])[end]
            if depths[axis][end] and (rule == "none") != (lead == "none"):
                raise ValueError(
                    f"{'boundary' if i < count else 'field_boundary'} is {rule!r} along axis "
                    f"{axis} where the first array's is {lead!r}, so their blocks would differ "
                    "in shape; use 'none' there for all arrays or for none"
                )
