"""Factor a matrix on workers that Slurm starts, and check the factors.

On a login node:  python examples/slurm.py --interface ib0 --queue normal --cores 16 --memory 64GiB
Without --interface everything stays on 127.0.0.1, which suits a one-node Slurm.
With --gpus each job has one GPU and one worker, and the login node needs neither a GPU nor CuPy.
"""

import argparse
import os
import sys
from collections.abc import Sequence

import dask
import dask.array as da
import numpy as np
from dask_jobqueue import SLURMCluster
from distributed import Client

import daskheat as dh

# Workers retire this long before Slurm would kill them, give or take the stagger.
MARGIN_MINUTES, STAGGER_MINUTES = 5, 2


def make_cluster(args: argparse.Namespace) -> SLURMCluster:
    """Describe one job. None is submitted until the cluster is scaled."""
    network = {"interface": args.interface} if args.interface else {"host": "127.0.0.1"}
    worker_options = [
        # A worker that retires hands its chunks over; one that is killed loses them.
        f"--lifetime={args.minutes - MARGIN_MINUTES}m",
        f"--lifetime-stagger={STAGGER_MINUTES}m",
        "--no-dashboard",
    ]
    if not args.interface:
        worker_options += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
    return SLURMCluster(
        queue=args.queue,
        account=args.account,
        walltime=str(args.minutes),
        # Threads would queue for the GPU, each with its own tiles in the GPU's memory.
        cores=1 if args.gpus else args.cores,
        job_cpu=args.cores,
        # Slurm sets CUDA_VISIBLE_DEVICES, so the worker sees only its own GPU.
        job_extra_directives=["--gres=gpu:1"] if args.gpus else [],
        # The kernels release the GIL, and the threads of one process share tiles without copies.
        processes=1,
        memory=args.memory,
        local_directory=args.local_directory,
        log_directory=args.log_directory,
        # Dask runs a task on every core already. Jobs inherit the login shell's values.
        job_script_prologue=["export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1"],
        interface=args.interface,
        worker_extra_args=worker_options,
        scheduler_options={**network, "dashboard_address": "127.0.0.1:0"},
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--jobs", type=int, default=2, help="jobs to submit, one worker each (default: 2)")
    add("--cores", type=int, default=1, help="cores, and so threads, of a job (default: 1)")
    add("--gpus", action="store_true", help="give each job a GPU, and its worker one thread")
    add("--memory", default="2GiB", help="memory of a job (default: 2GiB)")
    add("--minutes", type=int, default=30, help="wall time of a job (default: 30)")
    add("--queue", help="Slurm's partition")
    add("--account", help="the account to charge")
    add("--interface", help="the network between the nodes, such as ib0 (default: loopback)")
    add("--local-directory", help="a disk on the node, for spilling (default: its temp folder)")
    add("--log-directory", default="slurm-logs", help="for the jobs' output (default: slurm-logs)")
    add("--wait", type=int, default=600, help="seconds to wait in the queue (default: 600)")
    add("--rows", type=int, default=20_000, help="of the matrix (default: 20000)")
    add("--columns", type=int, default=300, help="of the matrix (default: 300)")
    args = parser.parse_args(argv)
    least = dict.fromkeys(["jobs", "cores", "wait", "rows", "columns"], 1)
    for name, bound in {**least, "minutes": MARGIN_MINUTES + STAGGER_MINUTES + 1}.items():
        if getattr(args, name) < bound:
            parser.error(f"--{name} must be at least {bound}, got {getattr(args, name)}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Return 0 if the factors are right."""
    args = parse(argv)
    with make_cluster(args) as cluster, Client(cluster) as client:
        print(cluster.job_script())
        print(f"dashboard: {client.dashboard_link}", flush=True)
        cluster.scale(jobs=args.jobs)
        try:
            client.wait_for_workers(args.jobs, timeout=args.wait)
        except TimeoutError as error:
            print(f"{error} See squeue and {args.log_directory}, or raise --wait.", file=sys.stderr)
            return 1
        for address, job in client.run(os.getenv, "SLURM_JOB_ID").items():
            print(f"worker {address} is Slurm job {job}")
        if args.gpus:
            for address, gpu in client.run(os.getenv, "CUDA_VISIBLE_DEVICES").items():
                print(f"worker {address} has GPU {gpu}")
        # From here on, replace each worker that reaches its lifetime.
        cluster.adapt(minimum_jobs=args.jobs, maximum_jobs=args.jobs)

        a = da.random.default_rng(0).standard_normal((args.rows, args.columns), chunks=(4096, 256))
        identity = da.eye(min(a.shape))
        if args.gpus:
            a, identity = dh.to_gpu(a), dh.to_gpu(identity)
        q, r = dh.linalg.qr(a)
        residual, orthogonality = dask.compute(
            dh.to_cpu(da.linalg.norm(q @ r - a) / da.linalg.norm(a)),
            dh.to_cpu(abs(q.T @ q - identity).max()),
        )
    print(f"|QR - A| / |A| = {residual:.1e}\nmax |Q'Q - I| = {orthogonality:.1e}")
    return 0 if np.max([residual, orthogonality]) < 1e-13 else 1


if __name__ == "__main__":
    sys.exit(main())
