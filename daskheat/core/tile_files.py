"""Tiles in files, so that a host writes each at most once, and its workers map it where it lies.

Dask writes a spilled chunk again each time that it has been read back, and sends chunks between the
processes of one host through sockets. Here a worker that has to spill a tile, or to send it to a
neighbour, writes it to a file and hands Dask a link in its place. The link unpickles as a plain
array that maps the file, and that array needs no second write. Dask still decides what stays in
memory, and counts a mapped array at its full size.

The files have no names: other processes open them through Linux's ``/proc``, which only the same
user can. So a file goes with its last reader, even if that is killed. Each is written in full
before it is mapped, so a full disk cannot cause a bus error. They lie in the worker's directory and
not in shared memory, whose small pages cost 1.4 s a GiB where these cost 0.5 s and a socket 0.6 s.
"""

import asyncio
import mmap
import os
import pickle
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import psutil
from distributed import Worker, get_worker
from distributed.comm import get_address_host
from distributed.protocol import to_serialize
from distributed.spill import SpillBuffer

from daskheat.core.tasks import TileTask
from daskheat.core.workers import INTERPRETER_BYTES

# A smaller array passes through a socket in less time than it takes to open and map a file.
_FEWEST_BYTES = 2**20
# Files on a tmpfs would be memory that no limit counts, and a network file system is slow.
_LOCAL_DISKS = "btrfs", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"
# A mapped tile takes two file descriptors, and half of them are left for everything else.
_DESCRIPTORS_A_FILE = 4


class _File:
    """An open file without a name, which holds one array. Pickled, it is a link to that array."""

    open_files: ClassVar[weakref.WeakSet["_File"]] = weakref.WeakSet()

    def __init__(self, file: Any, key: Any, array: np.ndarray) -> None:
        self._file, self._nbytes = file, array.nbytes
        self._layout = key, array.shape, array.dtype, "F" if array.flags.fnc else "C"
        self.open_files.add(self)
        weakref.finalize(self, file.close)
        # A task may change an array in place and return it, but its result then has another key.
        _files[key, id(array)] = self
        weakref.finalize(array, _files.pop, (key, id(array)), None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _mapped, (*_address_of(self._file), *self._layout)

    def __sizeof__(self) -> int:
        return self._nbytes


#: The file of each array in this process that has one, by its task's key and its ``id``.
_files: dict[tuple[Any, int], _File] = {}


def _address_of(file: Any) -> tuple[str, tuple[int, int]]:
    status = os.fstat(file.fileno())
    return f"/proc/{os.getpid()}/fd/{file.fileno()}", (status.st_dev, status.st_ino)


def _opened(path: str, identity: tuple[int, int]) -> Any:
    # In another container, the same process number means another process.
    if ((status := os.stat(path)).st_dev, status.st_ino) != identity:
        raise FileNotFoundError(f"{path} is not the file of the tile")
    return open(path, "rb", buffering=0)


def _can_open(path: str, identity: tuple[int, int]) -> bool:
    with suppress(OSError), _opened(path, identity):
        return True
    return False


def _has_descriptors() -> bool:
    """Tell whether one more file may stay open, raising the soft limit on them if it must."""
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft <= (needed := _DESCRIPTORS_A_FILE * len(_File.open_files)) < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(2 * needed, hard), hard))
    return needed < hard


def _mapped(path: str, identity: Any, key: Any, shape: Any, dtype: np.dtype, order: Any) -> Any:
    """Return the array of a link. Writing to it changes this process's copy alone."""
    file = _opened(path, identity)
    if not _has_descriptors():
        with file:
            return np.fromfile(file, dtype).reshape(shape, order=order)
    pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    _File(file, key, array := np.ndarray(shape, dtype, pages, order=order))
    return array


def _replaced(func: Callable[[Any], Any], value: Any) -> Any:
    """Return ``value`` with ``func`` applied to its large NumPy arrays, also in our own tuples."""
    # Another package's named tuple may have attributes, or a constructor, of its own.
    if hasattr(type(value), "_make") and type(value).__module__.startswith("daskheat."):
        return value._make(_replaced(func, member) for member in value)
    is_large = type(value) is np.ndarray and value.nbytes >= _FEWEST_BYTES
    # Dask stores a broadcast array without its repeats.
    return func(value) if is_large and value.dtype.kind in "biufc" and all(value.strides) else value


def _is_on_local_disk(folder: str) -> bool:
    path = Path(folder).resolve()
    mounts = [x for x in psutil.disk_partitions(all=True) if path.is_relative_to(x.mountpoint)]
    innermost = max(reversed(mounts), key=lambda x: len(x.mountpoint), default=None)
    return innermost is not None and innermost.fstype in _LOCAL_DISKS


class TileFiles:
    """Puts one worker's tiles in files. It leaves alone all data that no `TileTask` touches."""

    _lock = threading.Lock()

    @classmethod
    def admit(cls, task: Any) -> None:
        """Let the result and the inputs of the running task lie in files."""
        worker = get_worker()
        with cls._lock:
            if "daskheat_files" not in vars(worker):
                vars(worker)["daskheat_files"] = cls(worker)
        inputs = map(worker.state.tasks.get, task.run_spec.dependencies)
        vars(worker)["daskheat_files"].admitted.update(filter(None, [task, *inputs]))

    def __init__(self, worker: Worker) -> None:
        self.admitted: weakref.WeakSet[Any] = weakref.WeakSet()
        self._worker, self._writing = worker, threading.Lock()
        self._neighbours: dict[str, bool] = {}
        # Our files would not count towards a limit that the user has set on spilling.
        is_limited = worker.memory_manager.max_spill is not False
        if sys.platform == "linux" and not is_limited and _is_on_local_disk(worker.local_directory):
            worker.handlers["get_data"] = self._get_data
            if type(worker.data) is SpillBuffer:
                worker.data.slow = _Spill(worker.data.slow, self)

    def linked(self, key: Any, value: Any, *, is_spilled: bool) -> tuple[Any, list[_File]]:
        """Return ``value`` with files in place of its large arrays, and those files."""
        task: Any = self._worker.state.tasks.get(key)
        files: list[_File] = []
        # The user's chunks outlive the job, so they get a file only in place of Dask's own.
        may_write = task in self.admitted and (is_spilled or isinstance(task.run_spec, TileTask))

        def file_of(array: np.ndarray) -> Any:
            with self._writing:
                file = _files.get((key, id(array))) or (may_write and self._write(key, array))
            files.extend([file] if file else [])
            return file or array

        return _replaced(file_of, value), files

    def make_room(self, key: Any) -> None:
        """Spill other data first, if reading this back would take the worker past its threshold.

        Dask spills only afterwards, and its monitor cannot run while the reads block the event
        loop. A few large chunks in a row would then get the worker killed.
        """
        worker: Any = self._worker
        manager, task = worker.memory_manager, worker.state.tasks.get(key)
        if not (task and manager.memory_spill_fraction):
            return
        most = manager.memory_spill_fraction * manager.memory_limit - task.get_nbytes()
        while worker.data.fast:
            # The system counts the pages of a mapped tile only once they have been read.
            expected = worker.data.fast.total_weight + INTERPRETER_BYTES
            has_room = max(expected, worker.monitor.get_process_memory()) <= most
            # An eviction fails if the disk is full.
            if has_room or worker.data.evict() < 0:
                return

    def _new_file(self) -> Any:
        return tempfile.TemporaryFile(dir=self._worker.local_directory)

    def _write(self, key: Any, array: np.ndarray) -> _File | None:
        """Return the array's new file. If the disk is full there is none, and Dask goes on."""
        with suppress(OSError):
            if _has_descriptors():
                with self._new_file() as file:
                    file.write(array.ravel("F" if array.flags.fnc else "C").data)
                    file.flush()
                    return _File(_opened(*_address_of(file)), key, array)
        return None

    async def _is_neighbour(self, address: str) -> bool:
        """Tell whether the worker at ``address`` can open our files. It is asked once."""
        if address not in self._neighbours:
            found = False
            is_near = get_address_host(address) == get_address_host(self._worker.address)
            # Workers in one process pass arrays as they are.
            if is_near and not address.startswith("inproc"):
                with suppress(Exception), self._new_file() as file:
                    question = pickle.dumps(_can_open), pickle.dumps(_address_of(file))
                    run = self._worker.rpc(address).run
                    found = (await run(function=question[0], args=question[1]))["result"]
            self._neighbours[address] = found
        return self._neighbours[address]

    async def _get_data(
        self, comm: Any, keys: Any, who: str | None = None, serializers: Any = None
    ) -> Any:
        """Answer a request for data as Dask does, but with links if a neighbour asks."""
        if who and await self._is_neighbour(who):
            comm = _LinkingComm(comm, self)
        return await self._worker.get_data(comm, keys, who, serializers)


class _LinkingComm:
    """A connection to a neighbour, for one request. The files stay open until it has answered."""

    def __init__(self, comm: Any, files: TileFiles) -> None:
        self._comm, self._files = comm, files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._comm, name)

    def _linked(self, key: Any, value: Any) -> Any:
        return to_serialize(self._files.linked(key, value.data, is_spilled=False)[0])

    async def write(self, message: dict[str, Any], **options: Any) -> Any:
        data = message["data"].items()
        self._sent = await asyncio.to_thread(lambda: {k: self._linked(k, x) for k, x in data})
        return await self._comm.write({**message, "data": self._sent}, **options)


class _Spill(MutableMapping[Any, Any]):
    """Dask's store of spilled data, which gets links in place of tiles. This keeps their files."""

    def __init__(self, store: Any, files: TileFiles) -> None:
        self._store, self._files = store, files
        self._open: dict[Any, list[_File]] = {}
        # Dask reads the store's statistics under this name.
        self.data = store.data

    def __setitem__(self, key: Any, value: Any) -> None:
        self._store[key], self._open[key] = self._files.linked(key, value, is_spilled=True)
        # The store's cache would hand a link back without unpickling it.
        if self._open[key]:
            self._store.cache.pop(key, None)

    def __getitem__(self, key: Any) -> Any:
        self._files.make_room(key)
        return self._store[key]

    def __delitem__(self, key: Any) -> None:
        del self._store[key]
        self._open.pop(key, None)

    def __contains__(self, key: object) -> bool:
        return key in self._store

    def __iter__(self) -> Iterator[Any]:
        return iter(self._store)

    def __len__(self) -> int:
        return len(self._store)
