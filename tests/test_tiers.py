"""The suite's own rules, tried on a small suite in another process."""

import os
import subprocess
import sys

import pytest

from tests.support import ROOT

TIERS = """
import pytest
def test_quick(): pass
@pytest.mark.slow
def test_slow(): pass
"""
SKIPS = """
import pytest
@pytest.fixture(scope="module")
def sandbox(): pytest.skip("no sandbox")
@pytest.mark.containment
class TestContainment:
    def test_in_the_body(self): pytest.skip("no sandbox")
    def test_in_a_fixture(self, sandbox): pass
    @pytest.mark.skipif(True, reason="no sandbox")
    def test_by_a_marker(self): pass
    @pytest.mark.may_skip
    def test_of_a_program(self): pytest.skip("no java")
def test_of_something_else(): pytest.skip("no model")
"""


def run_suite(folder, text, *args, ci=""):
    """Return the exit code and the closing counts."""
    (folder / "test_small.py").write_text(text)
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "CI": ci}
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "tests.tiers", *args]
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()[-1].partition(" in ")[0]


@pytest.mark.parametrize(
    ("args", "counts"), [([], "1 passed, 1 deselected"), (["--all"], "2 passed"), (["test_small.py"], "2 passed")]
)
def test_slow_tests_run_only_when_asked_for(tmp_path, args, counts):
    assert run_suite(tmp_path, TIERS, *args) == (0, counts)


def test_containment_test_that_skips_fails_only_in_ci(tmp_path):
    assert run_suite(tmp_path, SKIPS) == (0, "5 skipped")
    assert run_suite(tmp_path, SKIPS, ci="true") == (1, "1 failed, 2 skipped, 2 errors")
