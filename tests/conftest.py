import pytest
from hypothesis import HealthCheck, settings

from tests.rig import running

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    """Both services, for tests that leave them running and use bandits of their own."""
    with running(tmp_path_factory.mktemp("services")) as services:
        yield services


@pytest.fixture
def own_rig(tmp_path):
    """Both services, for a test that stops them or counts their bytes."""
    with running(tmp_path) as services:
        yield services
