"""A tensor's methods that split, reorder, flatten and balance its ranks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

from daskheat.arguments import as_int
from daskheat.fibers import splits
from daskheat.fibers.blocks import Blocks
from daskheat.fibers.core import TensorCore
from daskheat.fibers.ranks import (
    as_coordinate,
    as_coordinates,
    as_ranks,
    axes_of,
    axis_names,
    choose_depth,
)
from daskheat.kernels.entries.splits import require_none_below
from daskheat.layouts.cuts import ceil_div, edges


class TilingMethods(TensorCore):
    """A split turns rank ``X`` into ``X.1``, each group's start coordinate, and ``X.0``."""

    def _split(self, depth: int, blocks: Blocks) -> Self:
        halves = (tuple(f"{name}.{level}" for name in self._ranks[depth]) for level in (1, 0))
        ranks = (*self._ranks[:depth], *halves, *self._ranks[depth + 1 :])
        return self._of(ranks, blocks, None, self._name)

    def _only_axis(self, depth: int, need: str) -> int:
        axes = axes_of(self._ranks)[depth]
        if len(axes) > 1:
            raise ValueError(
                f"{need} needs integer coordinates, but rank {self.rank_ids[depth]} is flattened; "
                "call unflatten_ranks first"
            )
        return axes.start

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

        Examples
        --------
        >>> from daskheat.fibers import Tensor
        >>> Tensor.from_uncompressed(["K"], [7, 0, 0, 8, 9]).split_uniform(2).items()
        [((0, 0), 7), ((2, 3), 8), ((4, 4), 9)]
        """
        depth = choose_depth(self._ranks, depth, rank_id)
        axis, step = self._only_axis(depth, "split_uniform"), as_coordinate(step, "step", 1)
        halo = as_coordinate(pre_halo, "pre_halo"), as_coordinate(post_halo, "post_halo")
        extent = (self._extents() if halo[0] else self._blocks.extents)[axis]
        blocks = splits.uniform(self._blocks, axis, bool(relative_coords), step, halo, extent)
        return self._split(depth, blocks)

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
        depth = choose_depth(self._ranks, depth, rank_id)
        axis = self._only_axis(depth, "split_nonuniform")
        cuts = as_coordinates(starts, "starts")
        if not cuts or any(a >= b for a, b in pairwise(cuts)):
            raise ValueError(f"starts must be one or more increasing coordinates, got {list(cuts)}")
        if cuts[0] or self._blocks.signed:
            self._blocks.map("fiber-check", require_none_below, axis, cuts[0]).compute()
        return self._split(
            depth, splits.nonuniform(self._blocks, axis, bool(relative_coords), cuts)
        )

    def _split_by_occupancy(self, sizes: Any, depth: int, rank_id: Any, relative: bool) -> Self:
        depth = choose_depth(self._ranks, depth, rank_id)
        if relative:
            self._only_axis(depth, "relative_coords")
        axes = axes_of(self._ranks)[depth]
        return self._split(depth, splits.by_occupancy(self._blocks, axes, bool(relative), sizes))

    def split_equal(
        self, k: int, depth: int = 0, rank_id: Any = None, *, relative_coords: bool = False
    ) -> Self:
        """Split each fiber of a rank into groups of ``k`` occupied coordinates.

        A fiber's first group starts at 0, the others at their first coordinate. The groups
        depend on the data, which is looked at when the result is computed. The other arguments
        are as for `split_uniform`; the rank may be a flattened one.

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
        parts, axis = as_int(parts, "parts", 1), self._only_axis(choose_depth(self._ranks, 0), "/")
        return self.split_uniform(max(1, ceil_div(self._extents()[axis], parts)))

    def __floordiv__(self, parts: int) -> Self:
        """Split the top rank into ``parts`` groups of equal occupancy, which this computes."""
        parts, axes = as_int(parts, "parts", 1), axes_of(self._ranks)[choose_depth(self._ranks, 0)]
        occupied = len(splits.occupancy(self._blocks, axes).values)
        return self.split_equal(max(1, ceil_div(occupied, parts)))

    def swizzle_ranks(self, rank_ids: list[Any]) -> Self:
        """Put the ranks in the order of ``rank_ids``. Entries stay in their blocks."""
        ranks = as_ranks(rank_ids)
        if sorted(ranks) != sorted(self._ranks):
            raise ValueError(f"rank_ids must be a permutation of {self.rank_ids}, got {rank_ids!r}")
        axes = list(map(axis_names(self._ranks).index, axis_names(ranks)))
        shape = None if self._shape is None else tuple(self._shape[axis] for axis in axes)
        return self._of(ranks, self._blocks.transpose(axes), shape, self._name)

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
        return self._of(tuple(ranks), self._blocks, self._shape, self._name)

    def unflatten_ranks(self, depth: int = 0, levels: int = 1) -> Self:
        """Take ``levels`` ranks off the front of the flattened rank at ``depth``."""
        levels, depth = as_int(levels, "levels", 1), choose_depth(self._ranks, depth)
        ranks, names = list(self._ranks), self._ranks[depth]
        if levels >= len(names):
            raise ValueError(
                f"levels={levels} needs a rank flattened from at least {levels + 1}, but the rank "
                f"at depth {depth} is {self.rank_ids[depth]!r}"
            )
        ranks[depth : depth + 1] = [*zip(names[:levels]), names[levels:]]
        return self._of(tuple(ranks), self._blocks, self._shape, self._name)

    def balance(self, parts: int, rank_id: Any = None) -> Self:
        """Rechunk into ``parts`` chunks along a rank (default: the top one) and one along the rest.

        It counts the entries at each coordinate now, and makes the fullest chunk as small as
        cuts between coordinates allow. A flattened rank is cut by its first part.
        """
        axis = axes_of(self._ranks)[choose_depth(self._ranks, 0, rank_id)].start
        return self._with_blocks(splits.balance(self._blocks, axis, as_int(parts, "parts", 1)))
