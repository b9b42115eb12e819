"""The package as users get it: from a wheel and from a git URL, outside the checkout."""

import os
import subprocess
import sys

import pytest
from uv import find_uv_bin

from tests.support import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not os.environ.get("TEST_INSTALL"), reason="Downloads packages: set TEST_INSTALL=1."),
]


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs(tmp_path, origin):
    def uv(*arguments):
        subprocess.run([find_uv_bin(), "--quiet", *arguments], check=True, cwd=tmp_path)

    if origin == "wheel":
        uv("build", "--out-dir", "dist", ROOT)
    uv("venv", "--python", sys.executable, "venv")
    uv(
        "pip",
        "install",
        "--python",
        "venv",
        *(tmp_path.glob("dist/*.whl") if origin == "wheel" else [f"git+{ROOT.as_uri()}"]),
    )
    env = {key: value for key, value in os.environ.items() if not key.startswith("OPENAI_")}
    output = subprocess.check_output(["venv/bin/langchain-agent-skills", "demo"], cwd=tmp_path, env=env, text=True)
    assert "42.1647" in output
    assert "165.3465" in output
