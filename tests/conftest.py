"""Fixtures for all tests, and the closing line."""

import signal
import sqlite3
from contextlib import closing, suppress

import pytest

from support.programs import SHARED, Backtrail, build

pytest.register_assert_rewrite("support.thread_stacks")
pytest_plugins = ["support.daemon_fixtures", "support.crashes", "support.fault_rig"]


def pytest_addoption(parser):
    parser.addoption("--build", action="append", choices=["native", "sanitize"],
                     help="the build that native tests run (default: native); may be repeated")
    parser.addoption("--everything", action="store_true", help="both builds, and the linters")


def pytest_configure(config):
    """A shell's `&` and nohup leave these ignored, for the programs that tests send them to as well."""
    if hasattr(config, "workerinput"):
        return  # it has inherited them
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in signal.SIGQUIT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


def pytest_generate_tests(metafunc):
    if "build_kind" in metafunc.fixturenames:
        everything = metafunc.config.getoption("everything")
        kinds = ["native", "sanitize"] if everything else metafunc.config.getoption("build") or ["native"]
        if metafunc.definition.get_closest_marker("long_when_sanitized") and not metafunc.config.getoption("build"):
            kinds = ["native", pytest.param("sanitize", marks=pytest.mark.long)]
        metafunc.parametrize("build_kind", kinds, indirect=True)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("everything"):
        items[:] = [item for item in items if not item.get_closest_marker("everything")]


def has_internal_error(path):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as db:
        return db.execute("SELECT 1 FROM gaps WHERE reason = 'internal-error'").fetchone()


@pytest.fixture(scope="session", autouse=True)
def no_internal_errors(tmp_path_factory):
    """The decoder makes a gap of its own crash, which a test that expects some gap would overlook."""
    yield
    assert not [path for path in tmp_path_factory.getbasetemp().rglob("[0-9]*.db")
                if path.is_file() and has_internal_error(path)]


@pytest.fixture(scope="session")
def build_kind(request):
    """A fixture, since pytest would shuffle a plain parameter's tests and set their modules up again and again."""
    return request.param


@pytest.fixture(scope="session")
def programs(build_kind):
    """The directory of the three programs. A test that uses it runs once for each build."""
    return build(build_kind)


@pytest.fixture
def backtrail(programs, tmp_path):
    """The client, on an empty store."""
    return Backtrail(programs, tmp_path / "store")


@pytest.fixture(scope="module")
def module_backtrail(programs, tmp_path_factory):
    """The client, on a store that the tests of a file share."""
    return Backtrail(programs, tmp_path_factory.mktemp("module") / "store")


@pytest.fixture(scope="session")
def traces():
    """The public traces, which are not part of the project."""
    if not (SHARED / "traces").is_dir():
        pytest.skip("the public traces are not in ../shared/traces")
    return SHARED / "traces"


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter and not hasattr(config, "workerinput"):
        passed, failed, errors, skipped = (len(reporter.stats.get(outcome, []))
                                           for outcome in ("passed", "failed", "error", "skipped"))
        if skipped:
            print(f"{skipped} skipped")
        print(f"{passed} passed, {failed + errors} failed")
