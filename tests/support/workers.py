"""Planning for workers of a given size without starting any, and settings for real ones."""

import logging
from contextlib import contextmanager
from unittest import mock

from daskheat.core import rechunk, workers

#: For a `LocalCluster` whose workers have one thread each, in the test's own process.
IN_PROCESS = {
    "threads_per_worker": 1,
    "processes": False,
    "memory_limit": 0,
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
}


class PretendClient:
    """Answers what daskheat asks a client while it builds a graph."""

    status, cluster, asynchronous = "running", None, False

    def __init__(self, count, limit, threads, gpu=None):
        worker = {"memory_limit": limit, "nthreads": threads, "gpu": {"memory-total": gpu}}
        self.workers = dict.fromkeys(range(count), worker)
        self.threads = count * threads

    def scheduler_info(self, n_workers):
        return {"total_threads": self.threads, "workers": self.workers}


@contextmanager
def planning_for(count, limit, threads=1, gpu=None):
    """Build graphs as for ``count`` workers of ``limit`` bytes, with ``gpu`` bytes on a GPU."""
    client = PretendClient(count, limit, threads, gpu)
    with (
        mock.patch.object(workers, "computing_client", return_value=client),
        mock.patch.object(rechunk, "computing_client", return_value=client),
    ):
        yield client
