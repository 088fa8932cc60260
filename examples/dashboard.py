"""Factor a matrix on two local workers, to watch it on Dask's dashboard."""

import argparse

import dask
import dask.array as da
from distributed import Client, wait

import daskheat as dh


def main(argv: list[str] | None = None) -> None:
    """Print the dashboard's address, wait for Enter, then run the QR."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=6144, help="rows and columns of the matrix")
    parser.add_argument("--port", type=int, default=8787, help="the dashboard's port")
    args = parser.parse_args(argv)
    address = f"127.0.0.1:{args.port}"
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=address
    ) as client:
        a = da.random.default_rng(0).standard_normal((args.side,) * 2, chunks=1024).persist()
        input(f"Open {client.dashboard_link} and press Enter. ")
        q, r = dask.persist(*dh.linalg.qr(a))
        wait([q, r])
        input("Q and R are ready. Press Enter to stop the workers. ")


if __name__ == "__main__":
    main()
