"""The tensor class: its manual, the checks of its arguments, and what becomes of its ranks."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from itertools import pairwise
from numbers import Number
from os import PathLike
from typing import Any, Self

import numpy as np

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_int
from daskheat.core.kinds import keeps_kind
from daskheat.display.cards import tensor_card
from daskheat.fibers import algebra, loads, nesting, sources, splits, table
from daskheat.fibers.blocks import Blocks
from daskheat.fibers.fiber import Fiber, build_root, read_root
from daskheat.fibers.files import reader, writer
from daskheat.fibers.payload import Payload
from daskheat.fibers.products import multiply_matches
from daskheat.fibers.ranks import (
    MergedId,
    Ranks,
    as_coordinate,
    as_coordinates,
    as_rank,
    as_ranks,
    as_shape,
    axes_of,
    axis_names,
    by_rank,
    choose_depth,
    default_ids,
    depths_of,
    ids_of,
    own_rank,
    with_suffix,
)
from daskheat.indexing.cuts import ceil_div, edges


class Tensor:
    """An immutable sparse tensor with named ranks, whose work is lazy and chunk by chunk.

    Parameters
    ----------
    rank_ids : list of str
        The ranks' names, from the top down; none for a scalar.
    shape : list of int, optional
        The declared extent of each rank.
    name : str, optional
    default : number, optional
        The value of the cells that are not stored, here all of them.

    Notes
    -----
    A split of ``K.0`` stays inside the range of each group of ``K.1``, as in fibertree. That range
    runs from the group's start to the end of its step, or to the next start, and never past its
    own parent's. Under ``relative_coords`` it is relative too. ``K.1`` has the range that ``K``
    had. If ``K.0`` is swizzled above ``K.1``, or ``K.1`` is summed away, a fiber spans several
    groups, so the split is not nested.

    A tensor remembers its splits through renaming, swizzling, flattening, `balance`, `with_root`
    and the operators, where the left operand's count. An entry that an operator puts outside its
    group is kept, unless that group has a halo. Files and fibers do not record splits.

    A tensor from `balance`, or from an array in memory, knows a bounding box for each chunk, and
    passes it on. Chunks whose boxes do not meet get no task. Where rows meet columns in many
    chunks, an operator's result keeps one operand's chunks. It takes the cuts of both if the boxes
    show that entries would pile up in a few, or if a product is known to be dense. A product of
    operands that are both chunked along ranks of their own has a chunk for each pair, unless the
    boxes show that few pairs meet.

    Examples
    --------
    >>> from daskheat.fibers import Tensor
    >>> a = Tensor.from_uncompressed(["M", "K"], [[1, 0, 0], [0, 0, 2]])
    >>> tiles = a.split_uniform(2, rank_id="K").swizzle_ranks(["K.1", "M", "K.0"])
    >>> tiles.items()
    [((0, 0, 0), 1), ((2, 1, 2), 2)]
    """

    # Makes NumPy's scalars defer to __radd__ and __rmul__.
    __array_ufunc__ = None

    def __init__(
        self, rank_ids: list[Any], shape: Any = None, name: str = "", default: Any = 0
    ) -> None:
        self._ranks, self._name = as_ranks(rank_ids), _as_name(name)
        self._blocks = sources.from_items([], self._ranks, shape, default)
        self._lineages: nesting.Lineages = {}

    def _with(
        self, blocks: Blocks, ranks: Ranks | None = None, lineages: nesting.Lineages | None = None
    ) -> Self:
        """Return a copy with these entries and, if given, these ranks and memory of splits."""
        tensor = copy(self)
        tensor._blocks = blocks
        tensor._ranks = self._ranks if ranks is None else as_ranks(ranks)
        tensor._lineages = self._lineages if lineages is None else lineages
        return tensor

    @property
    def _axes(self) -> list[str]:
        return axis_names(self._ranks)

    def __repr__(self) -> str:
        shape = self.get_shape(authoritative=True)
        return (
            f"Tensor({self.rank_ids}, shape={shape}, name={self.name!r}, default={self.default}, "
            f"chunks={len(self._blocks.refs())})"
        )

    def _repr_html_(self) -> str:
        blocks, shape = self._blocks, self.get_shape(authoritative=True)
        bounds = f"not declared, within {list(blocks.extents)}" if blocks.ndim else []
        facts = {
            "Name": self.name,
            "Rank ids": self.rank_ids,
            "Shape": bounds if shape is None else shape,
            "Default": self.default,
            "Data type": blocks.default.dtype,
        }
        chunks = [[run.stop - run.start for run in blocks.ranges(a)] for a in range(blocks.ndim)]
        return tensor_card(facts, self._axes, chunks)

    @classmethod
    @keeps_kind
    def from_array(
        cls, x: Any, rank_ids: list[str], shape: Any = None, name: str = "", default: Any = None
    ) -> Self:
        """Make a tensor of the entries of a NumPy, Dask, ``sparse`` or SciPy sparse array.

        A Dask array keeps its chunks and stays lazy; any other is copied and cut along the top
        rank. ``shape`` defaults to the array's, and ``default`` to a sparse array's fill value
        or 0. Entries equal to ``default`` are not stored.
        """
        x, ranks = sources.as_source(x), as_ranks(rank_ids)
        if len(axis_names(ranks)) != x.ndim:
            raise ValueError(f"rank_ids {list(rank_ids)} must name each axis of shape {x.shape}")
        declared = as_shape(shape, ranks) or tuple(map(int, x.shape))
        return cls(rank_ids, name=name)._with(sources.from_array(x, declared, default))

    @classmethod
    def from_uncompressed(
        cls, rank_ids: list[str], nested: Any, shape: Any = None, name: str = "", default: Any = 0
    ) -> Self:
        """Make a tensor of nested lists of equal lengths, or of a number for a scalar."""
        try:
            values = np.asarray(nested)
        except ValueError as error:
            raise ValueError("the lists of nested must have equal lengths at each depth") from error
        return cls.from_array(values, rank_ids, shape, name, default)

    @classmethod
    def from_fiber(
        cls,
        fiber: Fiber | Payload,
        rank_ids: list[Any] | None = None,
        shape: Any = None,
        name: str = "",
        default: Any = 0,
    ) -> Self:
        """Make a tensor of a copy of a fiber. Rank ids default to ``R{n-1}`` … ``R0``."""
        widths, items = read_root(fiber)
        empty = cls(default_ids(widths) if rank_ids is None else rank_ids, name=name)
        return empty._with(sources.from_items(items, empty._ranks, shape, default))

    @classmethod
    def from_yaml(cls, path: str | PathLike[str]) -> Self:
        """Read a file in fibertree's format. A fault is a `ValueError` that names its place.

        The whole file is read and checked now. Its aliases are expanded, chunk by chunk, when the
        tensor is computed. An anchor costs 13 bytes and the text of each node under it while the
        file is read, and ``rank_ids`` after ``root`` costs a second parse.

        The syntax is libyaml's. An anchor's name has only ASCII letters, digits, ``-`` and ``_``,
        and the only directives are ``%YAML`` and ``%TAG``. U+0085, U+2028 and U+2029 end a line,
        so a name needs them as escapes.
        """
        ranks, blocks, name = reader.read(path)
        return cls([], name=name)._with(blocks, ranks)

    def to_yaml(self, path: str | PathLike[str]) -> None:
        """Compute the entries and write them in fibertree's format, atomically.

        A new file is written beside the old one and then renamed. It keeps the old one's permission
        bits, and symbolic links are followed. fibertree reads YAML 1.1, so names are written in
        quotes and floats with a decimal point.
        """
        shape = self.get_shape(authoritative=True)
        header = {"rank_ids": self.rank_ids, "shape": shape, "name": self.name}
        writer.write(path, header | {"default": self.default}, self.items())

    @property
    def rank_ids(self) -> list[Any]:
        """The ranks' ids, from the top down. A flattened rank's id is a list."""
        return ids_of(self._ranks)

    @property
    def name(self) -> str:
        """The tensor's name."""
        return self._name

    @property
    def default(self) -> Any:
        """The value of every cell that is not stored."""
        return self._blocks.default.item()

    @property
    def data(self) -> Array:
        """The Dask array of ``sparse.COO`` chunks, with an axis for each rank.

        Its layout after a split or a flatten is not promised. Where the extents multiply to
        2⁶³ or more, or a relative halo has negative coordinates, ``sparse`` cannot hold the
        tensor, and this is a vector of each block's stored values.
        """
        return self._blocks.as_array()

    def get_shape(self, rank_ids: Any = None, authoritative: bool = False) -> Any:
        """Return the extents of ``rank_ids`` (default: all), or that of one given as a string.

        That is the declared shape. Without one, this computes each largest coordinate plus 1
        or, if ``authoritative``, returns ``None``. A flattened rank's extent is a tuple.
        """
        depths = depths_of(self._ranks, rank_ids)
        if authoritative and not self._blocks.declared:
            return None
        shape = by_rank(self._ranks, self._blocks.shape())
        return shape[depths[0]] if isinstance(rank_ids, str) else [shape[d] for d in depths]

    def items(self) -> list[tuple[tuple[Any, ...], Any]]:
        """Compute the sorted list of ``(coordinates, value)`` of the stored entries."""
        coords, values = table.merge(*self._blocks.tables.compute())
        columns = [
            zip(*column, strict=True) if isinstance(column, tuple) else column
            for column in by_rank(self._ranks, coords.tolist())
        ]
        points = zip(*columns, strict=True) if columns else [()] * len(values)
        return list(zip(points, values.tolist(), strict=True))

    def root(self) -> Fiber | Payload:
        """Compute an in-memory copy: the top `Fiber`, or for a scalar a reference to its value."""
        return build_root(self.rank_ids, self.items(), self.default)

    def with_root(self, fiber: Fiber | Payload) -> Self:
        """Return a tensor with these rank ids, shape, name and default, and the fiber's entries."""
        shape = self.get_shape(authoritative=True)
        blocks = sources.from_items(read_root(fiber)[1], self._ranks, shape, self.default)
        tables = replace(blocks.tables, kind=self._blocks.tables.kind)
        return self._with(replace(blocks, tables=tables))

    def with_name(self, name: str) -> Self:
        """Return a copy called ``name``."""
        tensor = copy(self)
        tensor._name = _as_name(name)
        return tensor

    def with_rank_ids(self, ids: list[Any]) -> Self:
        """Return a copy with its ranks renamed."""
        ranks = as_ranks(ids)
        if len(ranks) == len(self._ranks):
            ranks = tuple(
                as_rank(MergedId(new)) if len(new) > 1 and isinstance(old, MergedId) else new
                for old, new in zip(self.rank_ids, ranks, strict=True)
            )
        if list(map(len, ranks)) != list(map(len, self._ranks)):
            raise ValueError(f"ids must have the form of {self.rank_ids}, got {ids!r}")
        lineages = nesting.renamed(self._lineages, self._axes, axis_names(ranks))
        return self._with(self._blocks, ranks, lineages)

    def persist(self, **kwargs: Any) -> Self:
        """Compute the entries and return a tensor that keeps them, as `dask.persist` does."""
        kept = self._blocks.tables.persist(**kwargs)
        return self._with(replace(self._blocks, tables=kept))

    def _split(
        self, depth: int, relative: bool, split: Callable[..., Blocks], *args: Any, **rule: Any
    ) -> Self:
        """Apply a function of `splits`. ``rule`` says where its groups end, as in `Parent`."""
        rank, relative = self._ranks[depth], bool(relative)
        upper, lower = (tuple(with_suffix(name, level) for name in rank) for level in (".1", ".0"))
        if taken := sorted({*upper, *lower}.intersection(self._axes)):
            raise ValueError(
                f"this split needs the rank ids {taken}, which the tensor has already; "
                "rename those with with_rank_ids first"
            )
        shape = self._blocks.extents if self._blocks.declared else None
        before = nesting.in_force(self._lineages, self._ranks, depth, shape)
        numbers = {name: (axis,) for axis, name in enumerate(self._axes)}
        bounds = [lineage.renamed(numbers) for lineage in before]
        blocks = split(self._blocks, axes_of(self._ranks)[depth], relative, bounds, *args)
        after = nesting.after_split(self._lineages, before, (rank, upper, lower), relative, **rule)
        ranks = (*self._ranks[:depth], upper, lower, *self._ranks[depth + 1 :])
        return self._with(blocks, ranks, after)

    def _require_unflattened(self, depth: int, need: str) -> None:
        if (width := len(self._ranks[depth])) > 1:
            raise ValueError(
                f"{need} needs integer coordinates, but rank {self.rank_ids[depth]} is flattened; "
                f"call unflatten_ranks({depth}, {width - 1}) first"
            )

    def split_uniform(
        self,
        step: int,
        depth: int = 0,
        rank_id: Any = None,
        *,
        relative_coords: bool = False,
        pre_halo: int = 0,
        post_halo: int = 0,
    ) -> Self:
        """Split a rank into groups that start at the multiples of ``step``.

        Parameters
        ----------
        step : int
            How many coordinates a group spans.
        depth, rank_id : optional
            The rank, by position or by id.
        relative_coords : bool
            Take the group's start off the lower coordinates.
        pre_halo, post_halo : int
            Each group also repeats the entries this far before and after it. A group may then
            hold nothing but halo, if it starts inside the rank's extent. Without a declared
            shape, ``pre_halo`` computes that extent.

        Notes
        -----
        Below the upper rank of an earlier split, only groups that reach into the parent group's
        range are made, and of the parent's halo only what ``pre_halo`` and ``post_halo`` cover is
        kept. If that split was by occupancy, ``pre_halo`` lists its groups in one table for all
        chunks that share a fiber. The first group keeps its usual start, which may lie before the
        range: steps of 3 in ``[4, 8)`` start at 3 and 6.

        Examples
        --------
        >>> from daskheat.fibers import Tensor
        >>> Tensor.from_uncompressed(["K"], [7, 0, 0, 8, 9]).split_uniform(2).items()
        [((0, 0), 7), ((2, 3), 8), ((4, 4), 9)]
        """
        depth, step = choose_depth(self._ranks, depth, rank_id), as_coordinate(step, "step", 1)
        self._require_unflattened(depth, "split_uniform")
        halo = as_coordinate(pre_halo, "pre_halo"), as_coordinate(post_halo, "post_halo")
        rule = {"step": step, "halo": any(halo)}
        return self._split(depth, relative_coords, splits.uniform, step, halo, **rule)

    def split_nonuniform(
        self,
        starts: Sequence[int],
        depth: int = 0,
        rank_id: Any = None,
        *,
        relative_coords: bool = False,
    ) -> Self:
        """Split a rank into groups that begin at the increasing coordinates ``starts``.

        An entry below ``starts[0]`` is a `ValueError`. Unless that is 0, this looks at the data
        to tell. The other arguments are as for `split_uniform`.
        """
        depth, cuts = choose_depth(self._ranks, depth, rank_id), as_coordinates(starts, "starts")
        self._require_unflattened(depth, "split_nonuniform")
        if not cuts or any(a >= b for a, b in pairwise(cuts)):
            raise ValueError(f"starts must be one or more increasing coordinates, got {list(cuts)}")
        return self._split(depth, relative_coords, splits.nonuniform, cuts, starts=cuts)

    def _split_by_occupancy(self, sizes: Any, depth: int, rank_id: Any, relative: bool) -> Self:
        depth = choose_depth(self._ranks, depth, rank_id)
        if relative:
            self._require_unflattened(depth, "relative_coords")
        # A group of tuples has no end on any one of their parts.
        above = tuple(zip(axis_names(self._ranks[:depth])))
        fiber = above if len(self._ranks[depth]) == 1 else None
        return self._split(depth, relative, splits.by_occupancy, sizes, fiber=fiber)

    def split_equal(
        self, k: int, depth: int = 0, rank_id: Any = None, *, relative_coords: bool = False
    ) -> Self:
        """Split each fiber of a rank into groups of ``k`` occupied coordinates.

        A fiber's first group starts at 0 or, in a nested split, where its parent group does. The
        others start at their first coordinate. The groups depend on the data, which is looked at
        when the result is computed. The other arguments are as for `split_uniform`; the rank may
        be a flattened one.

        Examples
        --------
        >>> from daskheat.fibers import Tensor
        >>> Tensor.from_uncompressed(["K"], [0, 7, 0, 8, 9]).split_equal(2).items()
        [((0, 1), 7), ((0, 3), 8), ((4, 4), 9)]
        """
        return self._split_by_occupancy(as_coordinate(k, "k", 1), depth, rank_id, relative_coords)

    def split_unequal(
        self,
        sizes: Sequence[int],
        depth: int = 0,
        rank_id: Any = None,
        *,
        relative_coords: bool = False,
    ) -> Self:
        """Split as `split_equal` does, into groups of ``sizes`` and one of what is left."""
        bounds = edges(as_coordinates(sizes, "sizes", 1))
        return self._split_by_occupancy(bounds, depth, rank_id, relative_coords)

    def __truediv__(self, parts: int) -> Self:
        """Split the top rank into ``parts`` equal spans. This computes an undeclared extent."""
        parts = as_int(parts, "parts", 1)
        self._require_unflattened(choose_depth(self._ranks, 0), "/")
        return self.split_uniform(max(1, ceil_div(self._blocks.shape()[0], parts)))

    def __floordiv__(self, parts: int) -> Self:
        """Split the top rank into ``parts`` groups of equal occupancy, which this computes."""
        parts, axes = as_int(parts, "parts", 1), axes_of(self._ranks)[choose_depth(self._ranks, 0)]
        return self.split_equal(max(1, ceil_div(loads.count_occupied(self._blocks, axes), parts)))

    def _in_order(self, axes: list[str]) -> Blocks:
        return self._blocks.transpose(list(map(self._axes.index, axes)))

    def swizzle_ranks(self, rank_ids: list[Any]) -> Self:
        """Put the ranks in the order of ``rank_ids``. Entries stay in their blocks."""
        ranks = tuple(own_rank(self._ranks, rank) for rank in as_ranks(rank_ids))
        if sorted(ranks) != sorted(self._ranks):
            raise ValueError(f"rank_ids must be a permutation of {self.rank_ids}, got {rank_ids!r}")
        return self._with(self._in_order(axis_names(ranks)), ranks)

    def swap_ranks(self, depth: int = 0) -> Self:
        """Exchange the rank at ``depth`` with the one below it."""
        depth, ids = choose_depth(self._ranks, depth, count=2), self.rank_ids
        ids[depth : depth + 2] = ids[depth + 1], ids[depth]
        return self.swizzle_ranks(ids)

    def flatten_ranks(self, depth: int = 0, levels: int = 1) -> Self:
        """Join the rank at ``depth`` and ``levels`` below it into one, with tuple coordinates."""
        count, ranks = as_int(levels, "levels", 1) + 1, list(self._ranks)
        depth = choose_depth(self._ranks, depth, count=count)
        ranks[depth : depth + count] = [tuple(axis_names(ranks[depth : depth + count]))]
        return self._with(self._blocks, tuple(ranks))

    def unflatten_ranks(self, depth: int = 0, levels: int = 1) -> Self:
        """Take ``levels`` ranks off the front of the flattened rank at ``depth``."""
        levels, depth = as_int(levels, "levels", 1), choose_depth(self._ranks, depth)
        ranks, names = list(self._ranks), self._ranks[depth]
        if isinstance(self.rank_ids[depth], MergedId):
            raise ValueError(
                f"rank {self.rank_ids[depth]} was flattened to one integer, which does not tell "
                "its parts; cut it with split_uniform, or flatten it to tuples in fibertree"
            )
        if levels >= len(names):
            raise ValueError(
                f"levels={levels} needs a rank flattened from at least {levels + 1}, but the rank "
                f"at depth {depth} is {self.rank_ids[depth]!r}"
            )
        ranks[depth : depth + 1] = [*zip(names[:levels]), names[levels:]]
        return self._with(self._blocks, tuple(ranks))

    def balance(self, parts: int, rank_id: Any = None) -> Self:
        """Rechunk into ``parts`` chunks along a rank (default: the top one) and one along the rest.

        It counts the entries at each coordinate now, and makes the fullest chunk as small as
        cuts between coordinates allow. A flattened rank is cut by its first part. The result
        knows where each chunk's entries lie, which spares later operators tasks and transfers.
        One count for each occupied coordinate of the rank is gathered in this process.
        """
        axis = axes_of(self._ranks)[choose_depth(self._ranks, 0, rank_id)].start
        return self._with(loads.balance(self._blocks, axis, as_int(parts, "parts", 1)))

    def __eq__(self, other: object) -> bool:
        """Compute whether rank ids and entries are the same. Shapes and names do not count."""
        if not isinstance(other, Tensor):
            return NotImplemented
        return self._ranks == other._ranks and algebra.equal(self._blocks, other._blocks)

    def _choose(self, other: Any, symbol: str) -> Self:
        if not isinstance(other, Tensor):
            return NotImplemented
        if sorted(self._ranks) != sorted(other._ranks):
            widths = sorted(map(len, self._ranks))
            if len(self._axes) != len(other._axes):
                remedy = "sum over the ranks that only one has, or use + or *, which broadcast"
            elif {*self._axes} == {*other._axes} or widths != sorted(map(len, other._ranks)):
                remedy = "undo the flattening with unflatten_ranks"
            else:
                remedy = "rename them with with_rank_ids"
            raise ValueError(
                f"{symbol} needs the same ranks on both sides, got {self.rank_ids} and "
                f"{other.rank_ids}; {remedy}"
            )
        blocks = algebra.choose(self._blocks, other._in_order(self._axes), symbol)
        return self._with(blocks, lineages=nesting.joined(self._lineages, other._lineages))

    def __and__(self, other: Self) -> Self:
        """Return this tensor where both are stored."""
        return self._choose(other, "&")

    def __or__(self, other: Self) -> Self:
        """Return this tensor where it is stored, else the other."""
        return self._choose(other, "|")

    def __lshift__(self, other: Self) -> Self:
        """Return this tensor overwritten by the other's stored entries."""
        return self._choose(other, "<<")

    def _spread_over(self, other: "Tensor", wanted: list[str]) -> Blocks:
        """Return the blocks repeated along the axes that only ``other`` has, in that order."""
        added = [name for name in other._axes if name not in self._axes]
        blocks = algebra.spread(self._blocks, other._blocks, list(map(other._axes.index, added)))
        return blocks.transpose(list(map((self._axes + added).index, wanted)))

    def _arithmetic(self, other: Any, func: np.ufunc) -> Self:
        """Return a result with this tensor's name and ranks, then the other's further ranks."""
        if isinstance(other, Number | np.bool_):
            return self._with(algebra.with_number(self._blocks, func, other))
        if not isinstance(other, Tensor):
            return NotImplemented
        ranks = self._ranks + tuple(rank for rank in other._ranks if rank not in self._ranks)
        own, names = self._axes, axis_names(ranks)
        if len(set(names)) < len(names):
            raise ValueError(
                f"ranks {self.rank_ids} and {other.rank_ids} are flattened differently; "
                "call unflatten_ranks first"
            )
        if func is np.multiply and self.default == other.default == 0:
            shared = [name for name in own if name in other._axes]
            right = other._in_order(shared + names[len(own) :])
            blocks = multiply_matches(self._blocks, right, list(map(own.index, shared)))
        else:
            left, right = self._spread_over(other, names), other._spread_over(self, names)
            blocks = algebra.combine(left, right, func)
        return self._with(blocks, ranks, nesting.joined(self._lineages, other._lineages))

    def __add__(self, other: Any) -> Self:
        """Add a tensor or a number to every cell, stored or not.

        An operand is repeated along the ranks that it lacks; an undeclared extent is computed.
        The repeats are stored, so a chunk grows by the length of those ranks' chunks.
        """
        return self._arithmetic(other, np.add)

    def __mul__(self, other: Any) -> Self:
        """Multiply as ``+`` adds. If both defaults are 0, only stored pairs are ever formed.

        The pairs are stored, so a chunk grows by the number of partners that its entries have.
        """
        return self._arithmetic(other, np.multiply)

    __radd__ = __add__
    __rmul__ = __mul__

    def sum(self, rank_ids: Any = None) -> Self:
        """Sum over one rank id or a list of them (default: all, which gives a scalar tensor).

        Unstored cells count at the default. If that is not 0, an undeclared shape is computed.

        Examples
        --------
        >>> from daskheat.fibers import Tensor
        >>> a = Tensor.from_uncompressed(["M", "K"], [[1, 0], [2, 3]])
        >>> (a * Tensor.from_uncompressed(["K"], [10, 1])).sum("K").items()
        [((0,), 10), ((1,), 23)]
        """
        depths = depths_of(self._ranks, rank_ids)
        ranks = tuple(rank for depth, rank in enumerate(self._ranks) if depth not in depths)
        blocks = algebra.total(self._blocks, list(map(self._axes.index, axis_names(ranks))))
        return self._with(blocks, ranks, nesting.only(self._lineages, axis_names(ranks)))


def _as_name(name: Any) -> str:
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, got {name!r}")
    return name
