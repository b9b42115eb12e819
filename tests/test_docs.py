"""Each page's Python examples run, in order, beside a copy of the bundled skills."""

import re
import shutil
import sys
import types

import pytest

from tests.openai_server import openai_server
from tests.support import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
EXAMPLE = re.compile(r"(<!-- no-run -->\n)?```python\n(.*?)```", re.DOTALL)


def page_name(page):
    return page.name


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=page_name)
def test_the_examples_run(page, tmp_path, in_tmp_path, monkeypatch):
    shutil.copytree(ROOT / "skills", tmp_path / "skills")
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    with openai_server(lambda messages: {"content": "A stand-in's answer."}) as (url, _):
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        for skipped, code in EXAMPLE.findall(page.read_text()):
            compiled = compile(code, page.name, "exec")
            if not skipped:
                exec(compiled, vars(module))


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
