import logging

import pytest

import daskheat as dh


@pytest.fixture
def routes(caplog):
    """Turn the switch on, and return a function that lists where the calls have gone."""
    with caplog.at_level(logging.DEBUG, "daskheat.accelerate"), dh.accelerate():
        yield lambda: [x.split(" went to ")[1].split(":")[0] for x in caplog.messages]
