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


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail whatever would be skipped")
    parser.addoption("--long", action="store_true", help="also run the long simulations")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: a long simulation, which runs only with --long")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


def fail_if_skipped(report, config):
    # pytest also reports an expected failure as a skip, though the test ran.
    if config.getoption("--no-skips") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome, report.longrepr = "failed", f"{reason} (refused by --no-skips)"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    """Both services, for tests that leave them running and use bandits of their own.

    Each file gets new ones, since the 128th bandit's headers are a byte longer.
    """
    with running(tmp_path_factory.mktemp("services")) as services:
        yield services


@pytest.fixture
def own_rig(tmp_path):
    """Both services, for a test that stops them or counts their bytes."""
    with running(tmp_path) as services:
        yield services
