import gc
import multiprocessing
import zlib
from collections import Counter, defaultdict

import dask
import pytest
from hypothesis import HealthCheck, Phase, settings

from daskheat.backends.threads import _blas_libraries, _set_threads

pytest.register_assert_rewrite("tests.support")

from tests.support import devices  # noqa: E402

settings.register_profile(
    "daskheat",
    max_examples=30,
    derandomize=True,
    deadline=None,
    database=None,
    # Shrinking a failure through Dask graphs takes minutes, and the examples are small already.
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.differing_executors],
)
settings.load_profile("daskheat")

# One test in this many runs on threads, as users' code does. The others run synchronously, which
# is faster on tiny tasks.
THREADED_ONE_IN = 6
# A spawned worker process takes seconds to import these, so workers are forked from a server.
PRELOADED = ["dask.array", "dask.sizeof", "distributed", "distributed.http.worker.prometheus"]
PRELOADED += ["distributed.dashboard.worker", "pandas", "scipy.fft", "scipy.linalg", "xarray"]


def pytest_configure():
    from distributed.utils import get_mp_context

    dask.config.set(
        {
            "distributed.worker.multiprocessing-method": "forkserver",
            "distributed.worker.profile.enabled": False,
        }
    )
    # At its first call, this sets a shorter list of its own.
    get_mp_context()
    multiprocessing.set_forkserver_preload(PRELOADED)


def pytest_addoption(parser):
    parser.addoption(
        "--scheduler",
        choices=["threads", "synchronous"],
        help=f"the local scheduler of all tests; by default one in {THREADED_ONE_IN} has threads",
    )
    parser.addoption(
        "--quick", action="store_true", help="run one case of each test that is not marked slow"
    )


def _draw(item):
    """Return a number that depends on the test's name alone, so that a failure repeats."""
    return zlib.crc32(item.nodeid.encode())


def _quick_cases(cases):
    cases = [x for x in cases if not (x.get_closest_marker("slow") or x.get_closest_marker("gpu"))]
    if cases and not cases[0].get_closest_marker("quick"):
        return [min(cases, key=_draw)]
    return cases


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    # Even idle workers cost a tenth of a core each, so they are started as late as can be.
    items.sort(key=lambda item: "client" in getattr(item, "fixturenames", ()))
    if config.getoption("quick"):
        tests = defaultdict(list)
        for item in items:
            tests[item.nodeid.partition("[")[0]].append(item)
        kept = {case for cases in tests.values() for case in _quick_cases(cases)}
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


def pytest_collection_finish():
    """Spare each later garbage collection a scan of all the imported libraries, and make fewer."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


def pytest_terminal_summary(terminalreporter):
    """List the skipped tests by reason. pytest's own list has a line for each place."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:5} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(
    scope="session", params=["numpy", "standin", pytest.param("cupy", marks=pytest.mark.gpu)]
)
def device(request):
    """Each chunk type in turn, as a `tests.support.devices.Device`."""
    if request.param == "cupy":
        return devices.real_gpu()
    return devices.NUMPY if request.param == "numpy" else devices.STANDIN


@pytest.fixture(scope="session")
def client():
    """Two single-threaded worker processes; the scheduler only of tests that ask for them."""
    from distributed import Client, LocalCluster

    # These are spawned, as users' workers are.
    with dask.config.set({"distributed.worker.multiprocessing-method": "spawn"}):
        cluster = LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
    with cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def two_blas_threads():
    """Set two threads in the libraries that the kernels limit, and yield their counts."""
    before = [(library, library.get_num_threads()) for library in _blas_libraries()]
    for library, _ in before:
        _set_threads(library, 2)
    yield [library.get_num_threads() for library, _ in before]
    for library, count in before:
        _set_threads(library, count)


def _local_scheduler(item):
    if item.get_closest_marker("synchronous"):
        return "synchronous"
    drawn = "synchronous" if _draw(item) % THREADED_ONE_IN else "threads"
    return item.config.getoption("scheduler") or drawn


@pytest.fixture(autouse=True)
def _default_scheduler(request):
    if "client" in request.fixturenames:
        with request.getfixturevalue("client").as_current():
            yield
    else:
        scheduler = _local_scheduler(request.node)
        # pytest shows this with a failure.
        print(f"on the scheduler {scheduler!r}; --scheduler chooses another")
        with dask.config.set(scheduler=scheduler, num_workers=2):
            yield
