"""Work on two hosts, which are network namespaces that reach each other and nothing else."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

pytestmark = pytest.mark.slow

ADDRESSES = "192.0.2.1", "192.0.2.2"
SCHEDULER = f"tcp://{ADDRESSES[0]}:8786"
#: The four faults take turns. Set a larger number for a soak.
RUNS = int(os.environ.get("DASKHEAT_HOST_RUNS", "4"))

# The first host has two workers, which share their tiles. The second has one, which gets bytes.
PROGRAM = """
import json, os, random, signal, subprocess, sys, time
import dask.array as da, numpy as np, daskheat as dh
from distributed import Client

scheduler, commands, runs = json.loads(sys.argv[1])
workers = [subprocess.Popen(commands[host]) for host in (0, 0, 1)]
hosts, errors, fetching, rng = [0, 0, 1], [], set(), random.Random(0)

def replace(i):
    workers[i].kill()
    workers[i].wait()
    workers[i] = subprocess.Popen(commands[hosts[i]])

def freeze(i):
    workers[i].send_signal(signal.SIGSTOP)
    time.sleep(0.5)
    replace(i)

def neighbours(dask_worker):
    return dask_worker.daskheat_files._neighbours

def retire(i):
    client.retire_workers([x for x, pid in pids.items() if pid == workers[i].pid])
    replace(i)

try:
    with Client(scheduler, timeout=60) as client:
        for run in range(runs):
            client.wait_for_workers(3, timeout=60)
            pids = client.run(os.getpid)
            a = da.random.default_rng(run).standard_normal((1536, 1536), chunks=(400, 300))
            s = da.tril(a) + da.tril(a, -1).T + 200 * da.eye(1536, chunks=400)
            work = a, *dh.linalg.qr(a), dh.linalg.solve(a, np.ones(1536)), s, dh.linalg.cholesky(s)
            futures = client.compute(list(work))
            time.sleep(1.5 * rng.random())
            [lambda i: None, replace, freeze, retire][run % 4](rng.randrange(3))
            a, q, r, x, s, low = (future.result(120) for future in futures)
            found = q @ r - a, q.T @ q - np.eye(1536), (a @ x - 1) / abs(x).sum()
            errors += [abs(e).max() for e in (*found, (low @ low.T - s) / 200)]
            counts = client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)
            fetching |= {name.split(":")[1].strip("/") for name, n in counts.items() if n}
            if not run:
                near = client.run(neighbours)
finally:
    for worker in workers:
        worker.kill()
print(json.dumps({"errors": errors, "fetching": sorted(fetching), "neighbours": near}))
"""


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@pytest.fixture
def hosts():
    """For each host, the words that start Python on it."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("network namespaces need root and iproute2")
    names = [f"daskheat-{os.getpid()}-{number}" for number in range(2)]
    with ExitStack() as stack:
        for name in names:
            if subprocess.run(["ip", "netns", "add", name], check=False).returncode:
                pytest.skip("this system does not allow network namespaces")
            stack.callback(ip, "netns", "delete", name)
        ip("-n", names[0], "link", "add", "wire", "type", "veth", "peer", "wire", "netns", names[1])
        for name, address in zip(names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", "wire")
            ip("-n", name, "link", "set", "wire", "up")
            ip("-n", name, "link", "set", "lo", "up")
        yield [["ip", "netns", "exec", name, sys.executable] for name in names]


def test_factorizations_across_hosts_while_workers_come_and_go(hosts, tmp_path):
    quiet = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    worker = ["-m", "dask", "worker", SCHEDULER, "--no-nanny", "--nthreads=1", *quiet]
    workers = [
        [*host, *worker, f"--host={address}", f"--local-directory={tmp_path}"]
        for host, address in zip(hosts, ADDRESSES, strict=True)
    ]
    scheduler = [*hosts[0], "-m", "dask", "scheduler", f"--host={SCHEDULER}", *quiet]
    with subprocess.Popen(scheduler) as process:
        try:
            program = [*hosts[0], "-c", PROGRAM, json.dumps([SCHEDULER, workers, RUNS])]
            found = json.loads(subprocess.check_output(program))
        finally:
            process.kill()
    assert len(found["errors"]) == 4 * RUNS
    assert max(found["errors"]) < 1e-13
    assert found["fetching"] == list(ADDRESSES)
    for one, others in found["neighbours"].items():
        for other, is_near in others.items():
            assert is_near == (one.split(":")[1] == other.split(":")[1])
