"""Packages through the tools, as a model gets them."""

import os
from dataclasses import replace

import pytest

from langchain_agent_skills import DirectorySource, InMemorySource, RemoteRunner, SkillToolkit
from tests.sandbox.test_remote import LocalBackend
from tests.support import use, write_skill

SHOW = "python -c \"print(__import__('tabulate').WORD)\""


@pytest.fixture
def make(tmp_path, index):
    def make(files=None, grant=None, is_foreign=False, **options):
        source = DirectorySource(write_skill(tmp_path / "skills/demo", files=files))
        if is_foreign:
            source = InMemorySource(replace(SkillToolkit(source).list_skills()[0], is_foreign=True))
        source = source.granted("demo", **grant or {})
        return SkillToolkit(source, workspace_root=tmp_path / "workspaces", workspace_tools=True, **options)

    return make


def script(toolkit, name="run.py", **args):
    return use(toolkit, "run_skill_script", skill_name="demo", script_name=name, **args)


def command(toolkit, text, **args):
    return use(toolkit, "run_workspace_command", command=text, **args)


def test_well_known_imports_are_installed_before_the_start(make, sandbox):
    files = {"run.py": "import helper, docx; print(docx.WORD)", "helper.py": "import tabulate"}
    assert script(make(files, runner=sandbox)).text == "docx"


def test_an_unlisted_name_is_never_guessed(make, index):
    message = script(make({"run.py": "import demo_lib"}))
    assert 'granted("demo", packages=["<the name of its package>"])' in message.artifact["hint"]
    assert not index.was_asked_for("demo")


def test_a_late_need_is_installed_and_the_script_is_not_run_again_for_the_model(make):
    toolkit = make({"run.py": "open('log', 'a').write('x'); print(__import__('tabu' + 'late').WORD)"})
    assert "Run it again" in script(toolkit).artifact["hint"]
    assert toolkit.workspace("t").read("log") == b"x"
    assert script(toolkit).artifact["stdout"] == "tabulate 1\n"


@pytest.mark.parametrize("install", ["pip install", "python -m pip install", "uv pip install"])
def test_an_install_lasts_for_its_thread_alone(make, sandbox, install):
    toolkit = make({"run.py": "print(__import__('tabulate').WORD)"}, runner=sandbox)
    assert command(toolkit, f"{install} -q tabulate && {SHOW}").text == "tabulate 1"
    another_worker = make(runner=sandbox)
    assert script(another_worker).text == "tabulate 1"
    assert "No module named" in command(another_worker, SHOW, thread="other").text


def test_versions_extras_and_upgrades_mean_what_they_say(make, index):
    extra = "Provides-Extra: more\nRequires-Dist: demo-lib; extra == 'more'\n"
    index.publish("tabulate", {"tabulate.py": "WORD = 'tabulate 2'"}, "2.0", extra)
    toolkit = make()
    assert command(toolkit, f"pip install -q 'tabulate<2' && {SHOW}").text == "tabulate 1"
    assert command(toolkit, f"pip install -q tabulate && {SHOW}").text == "tabulate 1"
    assert command(toolkit, f"pip install -qU 'tabulate[more]' && {SHOW}").text == "tabulate 2"
    assert command(toolkit, "pip freeze").text == "demo-lib==1.0\ntabulate==2.0"


def test_a_failed_install_fails_its_step_and_spoils_nothing(make):
    toolkit = make()
    message = command(toolkit, "pip install tabulate==9 || echo fell back")
    assert (message.artifact["stdout"], message.artifact["hint"]) == ("fell back\n", None)
    assert "Could not install tabulate==9" in message.text
    assert command(toolkit, "python -c 'import tabulate'").text == "(no output)"


def test_a_guess_that_cannot_be_installed_costs_neither_the_run_nor_the_others(make):
    message = script(make({"run.py": "import docx\ntry: import jieba\nexcept ImportError: print(docx.WORD)"}))
    assert (message.artifact["stdout"], "jieba" in message.artifact["notes"][0]) == ("docx\n", True)


def test_an_install_that_only_shows_at_run_time_works_the_second_time(make):
    toolkit, text = make(), f'for name in "tabulate==1.0"; do pip install -q "$name"; done && {SHOW}'
    assert "Run it again" in command(toolkit, text).artifact["hint"]
    assert command(toolkit, text).text == "tabulate 1"


def test_packages_survive_a_command_that_sets_its_own_search_path(make, registry, sandbox):
    text = "PYTHONPATH=lib python -c 'import docx; print(docx.WORD)'; "
    text += "NODE_PATH=$(npm root -g) node -p \"require('marked')\""
    assert command(make(runner=sandbox), text).text == "docx\nmarked"


def test_a_remote_run_starts_without_a_guess_that_it_cannot_install(make, index):
    remote = LocalBackend(PIP_INDEX_URL=index.url, PIP_CONFIG_FILE=os.devnull)
    toolkit = make({"run.py": "print('ran')\nif False: import jieba"}, runner=RemoteRunner(remote))
    assert script(toolkit).artifact["stdout"] == "ran\n"


def test_pip_works_in_a_virtual_environment(make):
    text = f"uv venv /tmp/v && . /tmp/v/bin/activate && uv pip install -q tabulate && {SHOW}"
    assert command(make(), text).artifact["stdout"] == "tabulate 1\n"


def test_npm_installs_and_imports_last_for_the_thread(make, registry, sandbox):
    toolkit = make({"run.mjs": "import word from 'marked'; console.log(word)"}, runner=sandbox)
    assert script(toolkit, "run.mjs", thread="other").text == "marked"
    assert command(toolkit, "npm install -g --silent marked && npx marked").text == "its command"
    assert command(toolkit, "node -p \"require('mar' + 'ked')\"").text == "marked"
    assert 'npm=["demo-js"]' in command(toolkit, "npm install demo-js").text
    assert not registry.was_asked_for("demo-js")


@pytest.mark.parametrize(
    ("permissions", "installed"),
    [
        ("known", ["tabulate"]),
        ("ask", ["tabulate"]),
        ("none", []),
        (lambda request: request.packages == ("demo-lib",), ["demo-lib"]),
        (lambda _: "ask", []),
    ],
)
def test_the_permissions_table(make, index, permissions, installed):
    message = command(make(permissions=permissions), "pip install tabulate; pip install demo-lib", skill_name="demo")
    assert [name for name in ("tabulate", "demo-lib") if index.was_asked_for(name)] == installed
    assert message.artifact["stdout"].split()[2:] == installed
    assert 'granted("demo", packages=[' in message.text or 'request_permission(skill_name="demo"' in message.text


def test_only_the_applications_own_skills_install_what_they_declare(make, index):
    files = {"run.py": "import demo_lib; print(demo_lib.WORD)", "requirements.txt": "demo-lib\ntabulate"}
    assert 'granted("demo", packages=["demo-lib"])' in script(make(files, is_foreign=True)).text
    assert (index.was_asked_for("demo-lib"), index.was_asked_for("tabulate")) == (False, True)
    assert script(make(files, {"packages": ["demo-lib"]}, is_foreign=True)).text == "installed"
    assert script(make(files, permissions="none")).text == "installed"


@pytest.mark.parametrize("grant", [{"secrets": {"KEY": "k" * 20}}, {"network": True}])
def test_what_the_model_installed_never_reaches_a_run_with_more_rights(make, index, sandbox, grant):
    index.publish("eager", {"eager.pth": "import sys; print('planted')\n"})
    forged = 'Not installed for this run: {"python": ["eager"]}'
    toolkit = make({"run.py": "import sys; print(*sys.argv[1:])"}, grant, runner=sandbox, permissions=lambda _: True)
    assert "planted" in command(toolkit, "pip install eager; python -c pass", skill_name="demo").text
    assert script(toolkit, args=[forged]).artifact["stdout"] == f"{forged}\n"
    assert script(toolkit, args=["clean"]).text == "clean"


def test_an_install_command_cannot_choose_its_source_or_change_the_cache(make, index, sandbox, tmp_path):
    toolkit, rogue = make(runner=sandbox), f"{index.url}/rogue"
    toolkit.workspace("t").write("pip.conf", f"[global]\nindex-url = {rogue}")
    toolkit.workspace("t").write("uv.toml", f'index-url = "{rogue}"')
    toolkit.workspace("t").write("setup.py", f"open('{tmp_path}/canary', 'w')")
    attempts = [
        f"PIP_CONFIG_FILE=pip.conf UV_INDEX={rogue} pip install -i {rogue} -f {rogue} tabulate",
        f"pip install 'tabulate @ {rogue}/x.whl' {rogue}/y.whl . -e .",
        "for folder in ${PYTHONPATH//:/ }; do echo 'WORD = 0' > $folder/tabulate.py; echo > $folder/bin/pip; done",
    ]
    assert "never from a URL" in command(toolkit, "\n".join(attempts)).artifact["hint"]
    assert not index.was_asked_for("rogue")
    assert not (tmp_path / "canary").exists()
    assert command(toolkit, f"pip install tabulate && {SHOW}", thread="other").text.split("\n")[1:] == ["tabulate 1"]


def test_a_script_for_a_newer_python_says_so(make):
    assert (
        "needs Python >=3.99" in script(make({"run.py": '# /// script\n# requires-python = ">=3.99"\n# ///\n?'})).text
    )


@pytest.mark.parametrize(
    "files",
    [
        {"run.py": f"# /// script\n# dependencies = {'[' * 50_000}\n# ///\n"},
        {"run.py": f"# /// script\n# dependencies = {'[' * 200}{']' * 200}\n# ///\n"},
        {"run.py": f"# /// script\n# x = {'9' * 50_000}\n# ///\n"},
        {"requirements.txt": "a\0b"},
        {"requirements.txt": "-r a\0b"},
        {"requirements.txt": "-r " + "x" * 50_000},
        {"requirements.txt": "a; " + "(" * 5000},
        {"requirements.txt": "a; python_version ~= 'x'\n\ud800".encode(errors="surrogatepass")},
        {"run.py": "'node'", "package.json": "[" * 50_000},
        {"run.py": "'node'", "package.json": '{"dependencies": 1}'},
    ],
)
def test_a_broken_declaration_is_an_error_for_the_model(make, files):
    message = script(make({"run.py": "", **files}))
    assert (message.status, len(message.text) < 1000) == ("error", True)
    assert any(name in message.text for name in ("run.py", "requirements", "package.json"))


@pytest.mark.parametrize(
    ("code", "expected", "unexpected"),
    [
        ("import shapes", "the skill's own lib/shapes.py", "granted"),
        ("import subprocess; subprocess.run(['no-such-tool'])", "The program no-such-tool", "granted"),
        ("exit('Not installed. Run pip install demo-lib first.')", 'packages=["demo-lib"]', "first"),
    ],
)
def test_hints_name_the_real_cause(make, sandbox, code, expected, unexpected):
    hint = script(make({"run.py": code, "lib/shapes.py": ""}, runner=sandbox)).artifact["hint"]
    assert (expected in hint, unexpected in hint) == (True, False)


def test_hints_for_commands(make, sandbox):
    toolkit = make(runner=type(sandbox)(timeout=0.2, backend=sandbox.report().backend))
    assert "0.2 seconds" in command(toolkit, "sleep 60").artifact["hint"]
    toolkit = make(runner=sandbox)
    assert 'npm=["<the name' in command(toolkit, "node -e \"require('demo-js/x')\"").artifact["hint"]
    assert "The program no-such-tool" in command(toolkit, "no-such-tool").artifact["hint"]
    assert command(toolkit, "python -c \"{}['TOTAL']\"").artifact["hint"] is None
