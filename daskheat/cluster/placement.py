"""Persisting each chunk on the worker that stands for its owner."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import dask
import numpy as np
from numpy.typing import NDArray

from daskheat.core.adapter import Array, block_of, meta_of
from daskheat.core.arguments import require_known_chunks
from daskheat.core.graph import Graph
from daskheat.core.kinds import as_array, keeps_kind
from daskheat.core.rechunk import rechunk_exactly
from daskheat.core.tasks import after
from daskheat.indexing.cuts import Chunks
from daskheat.tiles.block_grid import BlockGrid
from daskheat.tiles.split_tiles import SplitTiles
from daskheat.tiles.square_diag_tiles import SquareDiagTiles
from daskheat.tiles.tiling import require_ranks

# distributed is slow to import, so the functions import it when they are called.
if TYPE_CHECKING:
    from distributed import Client

Layout = SplitTiles | SquareDiagTiles | BlockGrid


@keeps_kind
def place(
    x: Any,
    layout: Layout | None = None,
    *,
    client: "Client | None" = None,
    workers: Iterable[str | int] | None = None,
) -> Array:
    """Persist an array with each chunk on its owner's worker.

    Like ``persist``, this starts the work and returns at once. The place is a preference:
    the chunks of a worker that is dead, retiring or paused go elsewhere. They are not moved
    back, and the scheduler still chooses where later tasks run. It may copy a placed chunk to
    another worker, and later keep either copy. It also chooses where ``x`` is computed, and a
    persisted ``x`` stays where it is too, until you drop it.

    Parameters
    ----------
    x : array_like
        An array of any chunk type, persisted or not. Without ``layout`` it must be split.
    layout : SplitTiles, SquareDiagTiles or BlockGrid, optional
        The chunks and their owners. By default each rank of ``x`` owns its chunk.
    client : distributed.Client, optional
        A synchronous client; by default the current one.
    workers : sequence of str or int, optional
        Addresses or names of workers. Owner ``r`` is ``workers[r % len(workers)]``. The
        default is the sorted addresses of those that are connected now.

    Returns
    -------
    dask.array.Array
        ``x`` in ``layout.chunks``, backed by futures.

    Raises
    ------
    ValueError
        Without a client or workers, for an unknown worker, or if ``layout`` has another shape.

    See Also
    --------
    resplit, SplitTiles, SquareDiagTiles, BlockGrid

    Examples
    --------
    >>> import dask.array as da, daskheat as dh
    >>> from distributed import Client, futures_of, wait
    >>> local = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", protocol="tcp")
    >>> with Client(n_workers=2, processes=False, **local) as client:
    ...     placed = dh.place(da.ones((6, 4), chunks=(2, 4)))
    ...     _ = wait(placed)
    ...     held = client.has_what()
    ...     [sum(f.key in held[w] for f in futures_of(placed)) for w in sorted(held)]
    [2, 1]
    """
    x = as_array(x)
    chunks, owners = _chunks_and_owners(x, layout)
    client = _as_client(client)
    addresses = _addresses(client, workers)
    homes = [addresses[owner % len(addresses)] for owner in owners.flat]
    with client.as_current():
        source = x if layout is None else rechunk_exactly(x, chunks)
        graph = Graph([source], homes, owned=(1, 1), ordered=False)
    # Tasks of their own, since a chunk that exists already would stay where it is.
    for index, home in zip(np.ndindex(source.numblocks), homes, strict=True):
        graph.add_tile("place", index, home, after, None, block_of(source, *index))
    persisted: Array = client.persist(graph.array("place", chunks, meta_of(source)))
    return persisted


def _chunks_and_owners(x: Array, layout: Layout | None) -> tuple[Chunks, NDArray[np.int64]]:
    if layout is None:
        require_ranks(x, "pass a layout, or resplit x along one axis")
        return x.chunks, np.arange(x.npartitions, dtype=np.int64)
    if not isinstance(layout, Layout):
        raise TypeError(
            f"layout must be a SplitTiles, SquareDiagTiles or BlockGrid, got {layout!r}"
        )
    require_known_chunks(x, "x")
    if (shape := tuple(map(sum, layout.chunks))) != x.shape:
        raise ValueError(f"x has shape {x.shape}, but layout has {shape}; make a layout for x")
    return layout.chunks, layout.owners


def _as_client(client: "Client | None") -> "Client":
    from distributed import Client

    if client is None and isinstance(configured := dask.config.get("scheduler", None), Client):
        client = configured
    if client is None:
        try:
            client = Client.current()
        except ValueError:
            raise ValueError(
                "place needs a cluster, but there is no client; "
                "start one with distributed.Client(), or pass client="
            ) from None
    if not isinstance(client, Client):
        raise TypeError(f"client must be a distributed.Client, got {client!r}")
    if client.status in ("closing", "closed"):
        raise ValueError("client is closed; connect a new distributed.Client")
    if client.asynchronous:
        raise ValueError("client is asynchronous; pass one made with asynchronous=False")
    return client


def _addresses(client: "Client", workers: Iterable[str | int] | None) -> list[str]:
    connected = client.scheduler_info(n_workers=-1)["workers"]
    if not connected:
        raise ValueError(
            "the cluster has no workers yet; scale it up, and call client.wait_for_workers(n) "
            "before place"
        )
    if workers is None:
        return sorted(connected)
    if isinstance(workers, str | set | frozenset) or not np.iterable(workers):
        raise TypeError(f"workers must be a list of addresses or names, got {workers!r}")
    known = {info["name"]: address for address, info in connected.items()}
    known |= {address: address for address in connected}
    addresses = []
    for worker in workers:
        if isinstance(worker, bool) or not isinstance(worker, str | int | np.integer):
            raise TypeError(f"workers must hold addresses or names, got {worker!r}")
        if worker not in known:
            raise ValueError(
                f"workers has {worker!r}, which is not connected; "
                "client.scheduler_info(n_workers=-1)['workers'] gives the addresses and names"
            )
        addresses.append(known[worker])
    if not addresses:
        raise ValueError("workers is empty; name at least one, or leave it out to use them all")
    return addresses
