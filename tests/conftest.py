import os

import pytest

from tests import suites


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test reads or writes the user's recordings, spool or settings."""
    for name in [name for name in os.environ if name.startswith("TELEMETRY_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TELEMETRY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TELEMETRY_SPOOL", str(tmp_path / "spool"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def pytest_addoption(parser):
    text = "only the tests of `make test` (quick) or of `make test-all` (rest); default: both"
    parser.addoption("--suite", choices=("quick", "rest"), help=text)


def pytest_ignore_collect(collection_path, config):
    suite = config.getoption("suite")
    if suite and collection_path.match("test_*.py") and suites.suite_of(collection_path) != suite:
        return True
    return None  # False would overrule `--ignore`.


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter, config):
    yield
    if config.getoption("suite") == "quick":
        skips = terminalreporter.stats.get("skipped", [])
        reasons = [report.longrepr[2].removeprefix("Skipped: ") for report in skips]
        terminalreporter.section("not run")
        for line in suites.describe_what_was_left_out(reasons):
            terminalreporter.line(line)


def _fail_skip_in_ci(report, needs_gpu):
    if report.skipped and os.environ.get("CI") and not needs_gpu:
        report.outcome = "failed"
        report.longrepr = f"CI has all that a test needs, so it may not skip: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_skip_in_ci((yield), item.get_closest_marker("gpu"))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield), needs_gpu=False)
