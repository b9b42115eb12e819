"""A pytest plugin that decides which tests a run takes, and which of them may skip."""

import os

import pytest

MARKERS = [
    "slow: heavy, or a repeat for one more user or backend. It runs with --all, or when its file or folder is named",
    "containment: shows that the sandbox holds. With CI=true it fails instead of skipping",
    "may_skip: among containment tests, one that only tries a program that the machine may lack",
    "native_only(reason): a test of the sandboxes that cannot apply to the container backend",
]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def is_quick_tier(config):
    names_tests = config.args_source is pytest.Config.ArgsSource.ARGS
    return not (config.getoption("--all") or names_tests)


def pytest_report_header(config):
    return "tier: quick (--all adds the slow tests)" if is_quick_tier(config) else "tier: full"


def pytest_collection_modifyitems(config, items):
    if is_quick_tier(config):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    """A machine with no sandbox would otherwise pass CI, having shown nothing."""
    report = yield
    must_run = item.get_closest_marker("containment") and not item.get_closest_marker("may_skip")
    if report.skipped and must_run and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"A containment test may not skip in CI. {reason}"
    return report
