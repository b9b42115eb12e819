import json
import re
import shutil

import pytest

from langchain_agent_skills.models import DEFAULT_MODEL
from tests.examples.support import offline_environment
from tests.openai_server import openai_server, raw_call
from tests.support import ROOT

WHY = "No notebook runner: install the `examples` dependency group."
EXPECTED = {
    "1-file-skills": ["26.2 miles × 1.60934 = 42.1647 kilometers", "image/png", "unfinished/SKILL.md"],
    "2-code-skills": ["Reserved 40 units, which leaves 460", "Only 10 units are free", "{'large': 460, 'small': 10}"],
    "3-data-job": [
        "csv-profile: scripts/chart_csv.py",
        "Approved: Run the",
        "earned the most: 15,956.25",
        "data:image/png",
        "workspace: sales.xlsx",
    ],
    "4-multi-agent": ["East earned 6,034.00, against 8,475.75 in North", "4 files", "data:image/png", "</th>"],
}


@pytest.fixture
def execute(tmp_path):
    nbclient, nbformat, *_ = (
        pytest.importorskip(name, reason=WHY) for name in ("nbclient", "nbformat", "ipykernel", "matplotlib")
    )
    folder = shutil.copytree(ROOT / "notebooks", tmp_path / "notebooks", ignore=shutil.ignore_patterns(".*"))

    def execute(name, **variables):
        notebook = nbformat.read(folder / f"{name}.ipynb", as_version=4)
        env = offline_environment() | {"IPYTHONDIR": str(tmp_path / "ipython")} | variables
        nbclient.NotebookClient(notebook, timeout=600).execute(cwd=folder, env=env)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        warnings = [line for output in outputs if output.get("name") == "stderr" for line in output.text.splitlines()]
        # These two are about the machine that runs the tests.
        assert not [line for line in warnings if "font cache" not in line and "outlast this container" not in line]
        return json.dumps(outputs, ensure_ascii=False)

    return execute


@pytest.mark.parametrize("name", EXPECTED)
@pytest.mark.slow
def test_it_runs_without_a_key_and_says_so(execute, name):
    shown = execute(name)
    assert [text for text in ["is scripted, not an LLM", *EXPECTED[name]] if text not in shown] == []


def test_a_configured_endpoint_replaces_the_script(execute):
    def answer(messages):
        is_loaded = messages[-1]["role"] == "tool"
        return {"content": "From the endpoint."} if is_loaded else raw_call("load_skill", {"skill_name": "time-zones"})

    with openai_server(answer) as (url, requests):
        shown = execute("1-file-skills", OPENAI_BASE_URL=url)
    assert [request["model"] for request in requests] == [DEFAULT_MODEL] * 2
    assert "From the endpoint." in shown
    assert "scripted" not in shown


def test_the_saved_outputs_are_complete_and_hold_no_local_path():
    saved = {file.stem: file.read_text("utf-8") for file in (ROOT / "notebooks").glob("*.ipynb")}
    assert saved.keys() == EXPECTED.keys()
    for name, text in saved.items():
        assert all(expected in text for expected in EXPECTED[name])
        assert not re.search(r"""[\s"'>(]/(home|Users|root|tmp|work|var)/""", text)
