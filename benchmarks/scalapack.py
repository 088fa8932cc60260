"""ScaLAPACK on two MPI ranks of this machine, as a contender."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from threadpoolctl import threadpool_info

from benchmarks.harness import Contender

RANKS = 2
PACKAGES = "libscalapack-openmpi-dev libopenmpi-dev openmpi-bin libopenblas0-serial"
_MPIRUN = (
    f"mpirun.openmpi -n {RANKS} --allow-run-as-root --oversubscribe --bind-to none "
    "--mca btl self,vader --mca oob_tcp_if_include lo"
)


@cache
def _build_folder() -> TemporaryDirectory[str] | None:
    """Compile the driver, or say why ScaLAPACK is left out."""
    folder, source = TemporaryDirectory(), Path(__file__).with_suffix(".c")
    command = ["mpicc.openmpi", "-O2", source, "-o", "driver", "-lscalapack-openmpi"]
    try:
        subprocess.run(command, cwd=folder.name, check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        print(f"ScaLAPACK is skipped, as its driver does not build. On Debian, install {PACKAGES}")
        folder.cleanup()
        return None
    return folder


def _environment() -> dict[str, str]:
    # The system's OpenBLAS may not know a new processor, and would run slower kernels than ours.
    ours = [info["architecture"] for info in threadpool_info() if "architecture" in info]
    return {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OPENBLAS_CORETYPE": "".join(ours[:1])}


def _ask(ranks: subprocess.Popen[bytes], command: bytes) -> None:
    assert ranks.stdin
    assert ranks.stdout
    ranks.stdin.write(command)
    if (answer := ranks.stdout.readline().strip()) != b"0":
        raise RuntimeError(f"ScaLAPACK failed, with info {answer!r}")


@contextmanager
def _refilled(ranks: subprocess.Popen[bytes]) -> Iterator[None]:
    _ask(ranks, b"f")
    yield


@contextmanager
def scalapack(
    job: str, shape: tuple[int, ...], block: int, flops: float
) -> Iterator[list[Contender]]:
    """Yield a peer for each grid of the ranks, or none if ScaLAPACK is not installed.

    ``job`` is ``"qr"``, which forms Q too, ``"solve"``, ``"cholesky"`` or ``"matmul"``. The matrix
    is random, and lies on the ranks in blocks of ``block`` before the clock starts.
    """
    folder, peers = _build_folder(), []
    with ExitStack() as running:
        for down in (1, RANKS) if folder else ():
            assert folder
            driver = [Path(folder.name, "driver"), job, *map(str, (*shape, block, down))]
            ranks = running.enter_context(
                subprocess.Popen(
                    [*_MPIRUN.split(), *driver],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=_environment(),
                )
            )
            # Closing its output first, as Popen would, breaks mpirun's pipe.
            running.callback(ranks.communicate)
            peers.append(
                Contender(
                    f"ScaLAPACK, {down}x{RANKS // down}",
                    partial(_ask, ranks, b"r"),
                    context=partial(_refilled, ranks),
                    flops=flops,
                    peer="ScaLAPACK",
                )
            )
        yield peers
