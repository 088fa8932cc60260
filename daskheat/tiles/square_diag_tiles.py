"""The tiling of a matrix with the same cuts on both axes along its diagonal."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_int
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.display.cards import tiling_card
from daskheat.indexing.cuts import Sizes, balanced, edges
from daskheat.tiles.tiling import (
    TileKey,
    Tiling,
    as_rank,
    as_slice,
    expand_key,
    find_ranks,
    select,
    spread_owners,
)

# Heat's choice: under a column split, no more rows than this join the last diagonal tile.
_LONGEST_JOINED_REST = 10


class SquareDiagTiles(Tiling):
    """Tile a split matrix with the same cuts on both axes along its diagonal.

    No tile crosses a rank, and ``arr`` has one chunk for each tile. The last diagonal tile
    may take in what lies past the diagonal; the others are square.

    ``tiles[key]`` is a lazy array of the tiles that integers and slices name, and
    ``tiles[key] = value`` sets them in ``arr``. ``x`` stays as it was.

    Parameters
    ----------
    x : array_like
        A matrix. A single chunk is one rank with split 0. If it is chunked on both axes,
        give ``split``.
    tiles_per_proc : int, default 2
        The number of tiles into which each rank's share of the diagonal is cut.
    split : int, optional
        Resplit ``x`` along this axis first.
    parts : int, optional
        Resplit ``x`` into this many ranks first.

    See Also
    --------
    SplitTiles, resplit, daskheat.linalg.qr

    Notes
    -----
    With ``k = min(x.shape)`` and ``t = tiles_per_proc``, these steps run in order:

    1. Each rank's share of ``[0, k)`` along the split axis is cut into ``t`` balanced tiles.
       These cuts apply to both axes.
    2. What is left of the rank in which the diagonal ends becomes one tile if split is 1, or if
       it is more than half of that rank and further ranks follow. Otherwise it joins the tile
       before it.
    3. Each later rank is cut into ``t`` balanced tiles for split 0, and is one tile for split 1.
    4. What lies past ``k`` on the other axis becomes one tile if split is 1 and it is more than
       10 long. Otherwise it joins the last tile.
    5. Empty tiles are dropped, so a rank may have none. Only an axis of length zero keeps one,
       since a Dask array needs a chunk there.

    These are Heat 1.8's layouts, except where Heat moves rows between ranks or returns empty or
    out-of-range tiles.

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> tiles = dh.SquareDiagTiles(da.zeros((12, 10), chunks=(6, 10)), tiles_per_proc=2)
    >>> tiles.row_indices, tiles.col_indices
    ([0, 3, 6, 8], [0, 3, 6, 8])
    >>> tiles[3, 3].shape
    (4, 2)
    >>> tiles.get_start_stop((3, 3))
    (2, 6, 8, 10)
    """

    _split: int

    @keeps_kind
    def __init__(
        self, x: Any, tiles_per_proc: int = 2, *, split: int | None = None, parts: int | None = None
    ) -> None:
        x = as_array(x)
        if x.ndim != 2:
            raise ValueError(
                f"x must be a matrix, got shape {x.shape}; reshape it, or use SplitTiles, which "
                "takes one axis or more"
            )
        tiles_per_proc = as_int(tiles_per_proc, "tiles_per_proc", minimum=1)
        split, ranks = find_ranks(x, split, parts, default_split=0)
        assert split is not None
        chunks = _square_diag_chunks(x.shape, split, ranks, tiles_per_proc)
        super().__init__(x, chunks, split, ranks)

    @property
    def owners(self) -> NDArray[np.int64]:
        """Each tile's rank, as integers of shape ``(tile_rows, tile_columns)``."""
        return spread_owners(self.arr.numblocks, self._split, self._owners_along_split())

    @property
    def row_indices(self) -> list[int]:
        """The row at which each row of tiles starts."""
        return self._starts(0)

    @property
    def col_indices(self) -> list[int]:
        """The column at which each column of tiles starts."""
        return self._starts(1)

    @property
    def tile_rows(self) -> int:
        """The number of rows of tiles."""
        return len(self.chunks[0])

    @property
    def tile_columns(self) -> int:
        """The number of columns of tiles."""
        return len(self.chunks[1])

    @property
    def tile_rows_per_process(self) -> list[int]:
        """The number of rows of tiles on each rank; under split 1, each is the total."""
        return self._tiles_per_rank(0)

    @property
    def tile_columns_per_process(self) -> list[int]:
        """The number of columns of tiles on each rank; under split 0, each is the total."""
        return self._tiles_per_rank(1)

    @property
    def last_diagonal_process(self) -> int:
        """The rank that holds the last diagonal element; 0 for an empty matrix."""
        return _rank_holding(self._ranks, [min(map(sum, self.chunks)) - 1])[0]

    @property
    def tile_map(self) -> NDArray[np.int64]:
        """Each tile's row start, column start and rank: ``(tile_rows, tile_columns, 3)``."""
        rows, columns = np.meshgrid(self.row_indices, self.col_indices, indexing="ij")
        return np.stack([rows, columns, self.owners], axis=-1)

    def get_start_stop(self, key: TileKey) -> tuple[int, int, int, int]:
        """Return ``(row start, row stop, column start, column stop)`` inside the owning rank.

        Raises
        ------
        ValueError
            If the tiles that ``key`` names are not one box on one rank.
        """
        picked = self._select(key)
        if any(not tiles or tiles[-1] - tiles[0] != len(tiles) - 1 for tiles in picked):
            raise ValueError(f"key must name one or more adjacent tiles in order, got {key!r}")
        owners = sorted(set(self._owners_along_split()[as_slice(picked[self._split])]))
        if len(owners) > 1:
            raise ValueError(f"key {key!r} crosses ranks {owners}; ask for one rank at a time")
        box = []
        for axis, tiles in enumerate(picked):
            bounds = edges(self.chunks[axis])
            origin = edges(self._ranks)[owners[0]] if axis == self._split else 0
            box += [bounds[tiles[0]] - origin, bounds[tiles[-1] + 1] - origin]
        return box[0], box[1], box[2], box[3]

    def local_to_global(self, key: TileKey, rank: int) -> tuple[int | slice, int | slice]:
        """Return the key of the tiles that ``key`` names among those of ``rank``.

        Along the split axis, negative entries count from the rank's last tile, and slices
        are clipped to the rank.

        Examples
        --------
        >>> import dask.array as da, daskheat as dh
        >>> tiles = dh.SquareDiagTiles(da.zeros((12, 10), chunks=(6, 10)))
        >>> tiles.local_to_global((0, 2), 1)
        (2, 2)
        >>> tiles.local_to_global((slice(1, 9), 2), 0)
        (slice(1, 2, None), 2)
        """
        rank = as_rank(rank, len(self._ranks))
        grid = [self._tiles_per_rank(axis)[rank] for axis in (0, 1)]
        tiles = select(key, grid)[self._split]
        first = sum(self._tiles_per_rank(self._split)[:rank])
        entries = expand_key(key, 2)
        is_slice = isinstance(entries[self._split], slice)
        entries[self._split] = as_slice(tiles, first) if is_slice else first + tiles[0]
        return entries[0], entries[1]

    def local_get(self, key: TileKey, rank: int) -> Array:
        """Return the tiles that ``key`` names among those of ``rank``, as a lazy array."""
        return self[self.local_to_global(key, rank)]

    def local_set(self, key: TileKey, value: Any, rank: int) -> None:
        """Set the tiles that ``key`` names among those of ``rank`` to ``value``."""
        self[self.local_to_global(key, rank)] = value

    def match_tiles(self, other: "SquareDiagTiles") -> None:
        """Retile in place, so that this matrix multiplies ``other`` tile by tile.

        The columns take the row cuts of ``other``, and so do the rows of a square matrix.
        The split axis and the number of ranks stay. A square matrix with as many ranks as
        ``other`` takes over their boundaries. Otherwise a boundary that would fall inside a
        tile moves to the nearest cut.

        Parameters
        ----------
        other : SquareDiagTiles
            The right-hand factor: an R, if this is a Q. It is not changed.

        Examples
        --------
        >>> import dask.array as da, daskheat as dh
        >>> q = dh.SquareDiagTiles(da.eye(12), split=0, parts=2)
        >>> r = dh.SquareDiagTiles(da.ones((12, 10)), split=0, parts=2)
        >>> q.match_tiles(r)
        >>> q.chunks
        ((3, 3, 2, 4), (3, 3, 2, 4))
        """
        if not isinstance(other, SquareDiagTiles):
            raise TypeError(f"other must be a SquareDiagTiles, got {type(other).__name__}")
        height, width = self.arr.shape
        if width != other.arr.shape[0]:
            raise ValueError(
                f"other must have {width} rows to be multiplied by a matrix of shape "
                f"{self.arr.shape}, but its shape is {other.arr.shape}"
            )
        cuts = other.chunks[0]
        chunks = (cuts if height == width else self.chunks[0], cuts)
        self._arr = rechunk_exactly(self._arr, chunks)
        if height == width and len(self._ranks) == len(other._ranks):
            self._ranks = _follow_ranks(other._ranks, cuts)
        else:
            self._ranks = _snap_ranks(self._ranks, chunks[self._split])

    def _repr_html_(self) -> str:
        facts = self.chunks, str(self.arr.dtype), self._split, self._ranks
        return tiling_card("SquareDiagTiles", *facts, self._owners_along_split(), diagonal=True)

    def _starts(self, axis: int) -> list[int]:
        return list(edges(self.chunks[axis])[:-1])

    def _owners_along_split(self) -> list[int]:
        return _rank_holding(self._ranks, self._starts(self._split))

    def _tiles_per_rank(self, axis: int) -> list[int]:
        if axis != self._split:
            return [len(self.chunks[axis])] * len(self._ranks)
        return np.bincount(self._owners_along_split(), minlength=len(self._ranks)).tolist()


def _square_diag_chunks(
    shape: Sequence[int], split: int, ranks: Sizes, tiles_per_rank: int
) -> tuple[Sizes, Sizes]:
    """Return the tile heights and widths, given the ranks' sizes along ``split``.

    Only an axis of length zero has an empty tile, since Dask needs a chunk there.

    >>> _square_diag_chunks((12, 10), 0, (6, 6), 2)
    ((3, 3, 2, 4), (3, 3, 2, 2))
    """
    diagonal = min(shape)
    along: list[int] = []
    across: list[int] = []
    for rank, (start, stop) in enumerate(pairwise(edges(ranks))):
        size = stop - start
        if start >= diagonal:
            along += balanced(size, tiles_per_rank if split == 0 else 1)
            continue
        squares = balanced(min(stop, diagonal) - start, tiles_per_rank)
        along += squares
        across += squares
        rest = max(stop - diagonal, 0)
        _add_rest(along, rest, split == 1 or (2 * rest > size and rank < len(ranks) - 1))
    rest = shape[1 - split] - diagonal
    _add_rest(across, rest, split == 1 and rest > _LONGEST_JOINED_REST)
    rows, columns = (along, across) if split == 0 else (across, along)
    return tuple(filter(None, rows)) or (0,), tuple(filter(None, columns)) or (0,)


def _add_rest(tiles: list[int], rest: int, own_tile: bool) -> None:
    if own_tile or not tiles:
        tiles.append(rest)
    else:
        tiles[-1] += rest


def _rank_holding(ranks: Sizes, indices: Sequence[int]) -> list[int]:
    """Return the rank of each index; past the end, the last rank that is not empty.

    >>> _rank_holding((2, 0, 3, 0), [0, 2, 9])
    [0, 2, 2]
    """
    bounds = edges(ranks)
    return [max(bisect_right(bounds, min(index, bounds[-1] - 1)) - 1, 0) for index in indices]


def _snap_ranks(ranks: Sizes, tiles: Sizes) -> Sizes:
    """Move each rank boundary to the nearest tile boundary, the earlier of two.

    >>> _snap_ranks((5, 5), (4, 4, 2))
    (4, 6)
    """
    cuts = edges(tiles)
    bounds = []
    for bound in edges(ranks):
        after = bisect_left(cuts, bound)
        before = max(after - 1, 0)
        bounds.append(cuts[before if bound - cuts[before] <= cuts[after] - bound else after])
    return tuple(stop - start for start, stop in pairwise(bounds))


def _follow_ranks(ranks: Sizes, tiles: Sizes) -> Sizes:
    """Return the ranks' sizes once each tile goes to the rank that holds its start.

    >>> _follow_ranks((4, 4, 4), (2, 2, 3))
    (4, 3, 0)
    """
    sizes = [0] * len(ranks)
    for size, rank in zip(tiles, _rank_holding(ranks, edges(tiles)[:-1]), strict=True):
        sizes[rank] += size
    return tuple(sizes)
