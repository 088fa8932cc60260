"""The nodes of a QR tree whose blocks' heights are known only when they arrive."""

from typing import NamedTuple

from daskheat.kernels import householder
from daskheat.kernels.matrices import TileSpec, identity
from daskheat.kernels.namespace import Chunk, namespace
from daskheat.kernels.triangles import require_tall


class Node(NamedTuple):
    """The QR of stacked blocks of ``heights`` rows. Without elements there is no reflector."""

    reflector: householder.Reflector | None
    r: Chunk
    heights: tuple[int, ...]


def factor_blocks(is_root: bool, *blocks: Chunk) -> Node:
    """Factor ``blocks``, stacked."""
    tile = blocks[0] if len(blocks) == 1 else namespace(blocks[0]).concatenate(blocks)
    heights = tuple(block.shape[0] for block in blocks)
    if is_root:
        require_tall(*tile.shape)
    if not tile.size:
        return Node(None, tile[:0].copy(), heights)
    reflector = householder.factor(TileSpec.topped_by(tile, len(tile)), is_root, tile)
    return Node(reflector._replace(r=None), reflector.r, heights)


def r_of(node: Node) -> Chunk:
    """Return R alone, so that the reflectors need not travel with it."""
    return node.r


def expand(node: Node, top: Chunk | None) -> Chunk:
    """Return the node's reduced Q times ``top``, or Q itself."""
    top = identity(node.r, node.r.shape[0]) if top is None else top
    rows = sum(node.heights)
    if node.reflector is None or not top.size:
        return namespace(top).zeros((rows, top.shape[1]), top.dtype)
    return householder.apply_q([node.reflector], TileSpec.topped_by(top, rows), top)


def share_of(node: Node, expanded: Chunk, child: int) -> Chunk:
    """Return the rows of `expand`'s result that belong to one of the stacked blocks."""
    start = sum(node.heights[:child])
    return expanded[start : start + node.heights[child]].copy()
