import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from fastmlp.tabular.portfolio import EFFORTS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with Ctrl-C ignored


@pytest.fixture(scope="session", autouse=True)
def real_efforts():
    """Most tests of tables are not about accuracy, so the default effort is the fast one meanwhile."""
    real = dict(EFFORTS)
    EFFORTS["default"] = EFFORTS["fast"]
    return real


@pytest.fixture
def full_effort(real_efforts, monkeypatch):
    monkeypatch.setitem(EFFORTS, "default", real_efforts["default"])


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not here")
    return folder
