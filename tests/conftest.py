import dask
import pytest
from hypothesis import HealthCheck, Phase, settings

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

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as connected,
    ):
        yield connected


@pytest.fixture(autouse=True)
def _default_scheduler(request):
    if "client" in request.fixturenames:
        with request.getfixturevalue("client").as_current():
            yield
    else:
        with dask.config.set(scheduler="synchronous"):
            yield
