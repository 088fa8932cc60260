"""The tiling whose tiles are the pieces that any resplit exchanges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskheat.core.arguments import as_axis, as_int
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.display.cards import tiling_card
from daskheat.indexing.cuts import balanced, spans
from daskheat.tiles.tiling import TileKey, Tiling, as_rank, find_ranks, spread_owners

Shape = tuple[int, ...]


class SplitTiles(Tiling):
    """Cut every axis of a split array into as many tiles as it has ranks.

    The split axis is cut at the rank boundaries, and the others into balanced pieces, which
    are empty where an axis is too short. ``arr`` has one chunk for each tile.

    ``tiles[key]`` is a lazy array of the tiles that integers and slices name, and
    ``tiles[key] = value`` sets them in ``arr``. ``x`` stays as it was.

    Parameters
    ----------
    x : array_like
        An array of one or more dimensions. If it is chunked on several axes, give ``split``.
    split : int, optional
        Resplit ``x`` along this axis first.
    parts : int, optional
        Resplit ``x`` into this many ranks first. A single chunk without ``split`` stays one
        rank, which owns all of the ``parts`` balanced tiles along each axis.

    See Also
    --------
    SquareDiagTiles, resplit

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> tiles = dh.SplitTiles(da.zeros((10, 11)), split=1, parts=3)
    >>> tiles.tile_ends_g.tolist()
    [[4, 7, 10], [4, 8, 11]]
    >>> tiles.owners[0].tolist()
    [0, 1, 2]
    >>> tiles[0, 1:] = 1
    >>> float(tiles.arr.sum())
    28.0
    """

    @keeps_kind
    def __init__(self, x: Any, *, split: int | None = None, parts: int | None = None) -> None:
        x = as_array(x)
        if x.ndim == 0:
            raise ValueError("x has no axis to tile; give it one with x.reshape(1)")
        split, ranks = find_ranks(x, split, parts, default_split=None)
        count = len(ranks) or (1 if parts is None else as_int(parts, "parts", minimum=1))
        chunks = tuple(ranks if a == split else balanced(n, count) for a, n in enumerate(x.shape))
        super().__init__(x, chunks, split, ranks)

    @property
    def owners(self) -> NDArray[np.int64]:
        """Each tile's rank, as integers over the tile grid."""
        return self.set_tile_locations(self._split)

    @property
    def tile_locations(self) -> NDArray[np.int64]:
        """Heat's name for `owners`."""
        return self.owners

    @property
    def tile_dimensions(self) -> NDArray[np.int64]:
        """The tile sizes along each axis, as integers of shape ``(ndim, ranks)``."""
        return np.array(self.chunks, dtype=np.int64)

    @property
    def tile_ends_g(self) -> NDArray[np.int64]:
        """Where each tile ends: the running sums of `tile_dimensions`."""
        return self.tile_dimensions.cumsum(axis=1)

    def set_tile_locations(self, split: int | None) -> NDArray[np.int64]:
        """Return the owners that the tiles would have under another split.

        The name is Heat's; nothing is changed.

        Parameters
        ----------
        split : int or None
            The axis. With None, rank 0 owns every tile.
        """
        grid = self.arr.numblocks
        if split is None:
            return np.zeros(grid, dtype=np.int64)
        return spread_owners(grid, as_axis(split, len(grid), "split"), range(grid[0]))

    def get_tile_size(self, key: TileKey) -> Shape:
        """Return the shape of ``tiles[key]``, without building it."""
        return tuple(map(sum, self._chunks_of(self._select(key))))

    def get_subarray_params(
        self, from_axis: int, to_axis: int, rank: int
    ) -> list[tuple[Shape, Shape, Shape]]:
        """Return what one rank sends to each rank in a resplit.

        Parameters
        ----------
        from_axis, to_axis : int
            The split axis before and after. If they are equal, the rank keeps all it has.
        rank : int
            The sender.

        Returns
        -------
        list of tuple
            For each destination ``(local shape, piece shape, piece start)``: the shape of
            what the sender holds, and the box within it that is sent.

        Examples
        --------
        >>> import dask.array as da, daskheat as dh
        >>> tiles = dh.SplitTiles(da.zeros((10, 11)), split=0, parts=2)
        >>> tiles.get_subarray_params(0, 1, rank=1)
        [((5, 11), (5, 6), (0, 0)), ((5, 11), (5, 5), (0, 6))]
        """
        ndim = self.arr.ndim
        from_axis = as_axis(from_axis, ndim, "from_axis")
        to_axis = as_axis(to_axis, ndim, "to_axis")
        rank = as_rank(rank, self.arr.numblocks[0])
        local = _replace(tuple(map(sum, self.chunks)), from_axis, self.chunks[from_axis][rank])
        sizes = self.chunks[to_axis]
        if from_axis == to_axis:
            sizes = _replace((0,) * len(sizes), rank, sizes[rank])
        return [
            (local, _replace(local, to_axis, len(run)), _replace((0,) * ndim, to_axis, run.start))
            for run in spans(sizes)
        ]

    def _repr_html_(self) -> str:
        dtype, owners = str(self.arr.dtype), range(len(self._ranks))
        return tiling_card("SplitTiles", self.chunks, dtype, self._split, self._ranks, owners)


def _replace(entries: Shape, position: int, entry: int) -> Shape:
    return (*entries[:position], entry, *entries[position + 1 :])
