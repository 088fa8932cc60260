"""A grid cut into partitions for devices, and each partition into blocks."""

import math
import operator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from daskheat.core.adapter import Array
from daskheat.core.arguments import as_int, require_known_chunks
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.display.cards import block_grid_card
from daskheat.indexing.cuts import Chunks, balanced, ceil_div
from daskheat.indexing.device_grid import ceil_norm, locate_balanced, spread_devices
from daskheat.windows.arguments import PerAxis, as_list
from daskheat.windows.halo.api import halo


@dataclass(frozen=True, init=False)
class BlockGrid:
    """Ripple's two-level decomposition: a partition for each device, cut into blocks.

    Partitions are balanced along each axis, and so are the blocks within each. One is empty only
    where there are more of them than cells. A grid is immutable, and holds no data. Its
    arithmetic is exact at any size; only `chunks` and `owners` grow with the number of blocks.

    Parameters
    ----------
    shape : int or tuple of int
        The cells along each axis.
    partitions : int or tuple of int
        The partitions along each axis. Here and below, one integer serves all axes.
    blocks_per_partition : int or tuple of int, optional
        The blocks of a partition along each axis.
    padding : int or tuple of int, optional
        The ghost cells on either side of a block.

    Attributes
    ----------
    shape, partitions, blocks_per_partition, padding : tuple of int
        The arguments, with one entry for each axis.

    See Also
    --------
    SplitTiles : Tiles of an array that is split along one axis.
    stencil : Step an array in time, refilling the ghost cells.

    Examples
    --------
    >>> import daskheat as dh
    >>> grid = dh.BlockGrid((10, 7), partitions=2, blocks_per_partition=(2, 1), padding=1)
    >>> grid.chunks
    ((3, 2, 3, 2), (4, 3))
    >>> grid.owners.tolist()
    [[0, 2], [0, 2], [1, 3], [1, 3]]
    >>> grid.locate((6, -1))
    ((2, 1), (1, 2))
    """

    shape: tuple[int, ...]
    partitions: tuple[int, ...]
    blocks_per_partition: tuple[int, ...]
    padding: tuple[int, ...]

    def __init__(
        self,
        shape: PerAxis,
        partitions: PerAxis,
        blocks_per_partition: PerAxis = 1,
        padding: PerAxis = 0,
    ) -> None:
        object.__setattr__(self, "shape", _as_shape(shape))
        for name, value, minimum in [
            ("partitions", partitions, 1),
            ("blocks_per_partition", blocks_per_partition, 1),
            ("padding", padding, 0),
        ]:
            entries = [as_int(entry, name, minimum) for entry in as_list(value, len(self.shape))]
            if len(entries) != len(self.shape):
                raise ValueError(
                    f"{name}={value!r} does not match shape {self.shape}; "
                    "give one integer, or one for each axis"
                )
            object.__setattr__(self, name, tuple(entries))

    @classmethod
    def auto(
        cls,
        shape: PerAxis,
        devices: int,
        min_cells: int = 300_000,
        blocks_per_partition: PerAxis = 1,
        padding: PerAxis = 0,
    ) -> Self:
        """Return a grid with at most ``devices`` partitions, as near to cubes as may be.

        The prime factors of ``devices``, largest first, each cut the longest side of the largest
        partition, until that has ``min_cells`` or fewer. Of equal sides the first is cut. A
        factor passes over an axis where it would leave a partition empty, and is dropped if no
        axis has room. The other arguments are those of `BlockGrid`.

        Examples
        --------
        >>> import daskheat as dh
        >>> dh.BlockGrid.auto((3000, 2000), devices=6).partitions
        (3, 2)
        >>> dh.BlockGrid.auto((1000, 500), devices=8).partitions
        (2, 1)
        """
        shape = _as_shape(shape)
        partitions = spread_devices(
            shape, as_int(devices, "devices", minimum=1), as_int(min_cells, "min_cells", minimum=0)
        )
        return cls(shape, partitions, blocks_per_partition, padding)

    @property
    def chunks(self) -> Chunks:
        """The block sizes along each axis, without ghost cells, as a Dask chunk tuple."""
        return tuple(
            tuple(size for side in balanced(length, parts) for size in balanced(side, blocks))
            for length, parts, blocks in self._axes()
        )

    @property
    def owners(self) -> NDArray[np.int64]:
        """Each block's device, over the grid of blocks. Numbers run fastest along axis 0."""
        owners = np.arange(math.prod(self.partitions), dtype=np.int64)
        owners = owners.reshape(self.partitions, order="F")
        for axis, blocks in enumerate(self.blocks_per_partition):
            owners = owners.repeat(blocks, axis)
        return owners

    @property
    def pitch(self) -> tuple[int, ...]:
        """The shape with the padding on both sides."""
        return tuple(n + 2 * pad for n, pad in zip(self.shape, self.padding, strict=True))

    @property
    def diagonal_size(self) -> int:
        """The Euclidean norm of the shape, rounded up."""
        return ceil_norm(self.shape)

    @property
    def diagonal_blocks(self) -> int:
        """The Euclidean norm of the whole grid's block counts, rounded up."""
        return ceil_norm(map(operator.mul, self.partitions, self.blocks_per_partition))

    @property
    def diagonal_block_size(self) -> int:
        """The Euclidean norm of the largest block's shape, without ghost cells, rounded up."""
        return ceil_norm(ceil_div(length, parts * blocks) for length, parts, blocks in self._axes())

    def locate(self, index: PerAxis) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Return the index of the block that holds a cell, and the cell's offset in it.

        Negative entries count from the end. The offset leaves out the ghost cells.
        """
        cell = [as_int(entry, "index") for entry in as_list(index)]
        if len(cell) != len(self.shape):
            raise IndexError(f"index {index!r} needs one entry for each axis of shape {self.shape}")
        found = []
        for position, (length, parts, blocks) in zip(cell, self._axes(), strict=True):
            if not -length <= position < length:
                raise IndexError(f"index {index!r} is out of bounds for shape {self.shape}")
            partition, inside, side = locate_balanced(length, parts, position % length)
            block, offset, _ = locate_balanced(side, blocks, inside)
            found.append((partition * blocks + block, offset))
        block_index, offsets = zip(*found, strict=True)
        return block_index, offsets

    @keeps_kind
    def apply(self, x: Any) -> Array:
        """Return ``x``, which has this grid's shape, with one chunk for each block."""
        x = as_array(x)
        require_known_chunks(x, "x")
        if x.shape != self.shape:
            raise ValueError(
                f"x has shape {x.shape}, but the grid has {self.shape}; make a grid of x.shape"
            )
        return rechunk_exactly(x, self.chunks)

    @keeps_kind
    def padded(self, x: Any, boundary: Any) -> Array:
        """Return `apply` of ``x``, with each chunk grown by `padding` ghost cells.

        They hold the neighbours' cells, and at the grid's edges follow ``boundary``, as in `halo`.
        A `Profile` there spans the whole grid's side. The chunks must be dense.
        """
        return halo(self.apply(x), self.padding, boundary)

    def _repr_html_(self) -> str:
        return block_grid_card(self.shape, self.partitions, self.blocks_per_partition, self.padding)

    def _axes(self) -> list[tuple[int, int, int]]:
        return list(zip(self.shape, self.partitions, self.blocks_per_partition, strict=True))


def _as_shape(shape: Any) -> tuple[int, ...]:
    sides = tuple(as_int(entry, "shape", minimum=0) for entry in as_list(shape))
    if not sides:
        raise ValueError(f"shape must have at least one axis, got {shape!r}")
    return sides
