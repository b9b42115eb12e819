"""Packages through the tools, as a model gets them."""

import os
import re
import shutil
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


def test_a_computed_import_is_served_with_no_rerun(make, sandbox):
    toolkit = make({"run.py": "open('log', 'a').write('x'); print(__import__('tabu' + 'late').WORD)"}, runner=sandbox)
    assert script(toolkit).artifact["stdout"] == "tabulate 1\n"
    assert toolkit.workspace("t").read("log") == b"x"


def test_a_library_gets_a_package_only_once_it_has_failed_without_it(make, index):
    code = "try: import tabulate\nexcept ImportError: pass\ndef late(): import tabulate"
    index.publish("python_docx", {"docx.py": code})
    toolkit = make({"run.py": "import docx", "late.py": "import docx; docx.late()"})
    assert (script(toolkit).status, index.was_asked_for("tabulate")) == ("success", False)
    assert "Run it again" in script(toolkit, "late.py").artifact["hint"]
    assert script(toolkit, "late.py").status == "success"


@pytest.mark.parametrize("install", ["pip install", "python -m pip install", "uv pip install"])
def test_an_install_lasts_for_its_thread_alone(make, sandbox, install):
    toolkit = make({"run.py": "print(__import__('tabulate').WORD)"}, runner=sandbox)
    assert command(toolkit, f"{install} -q tabulate && {SHOW}").text == "tabulate 1"
    another_worker = make(runner=sandbox, permissions="none")
    assert script(another_worker).text == "tabulate 1"
    assert "No module named" in command(another_worker, SHOW, thread="other").text


def test_versions_extras_and_upgrades_mean_what_they_say(make, index):
    extra = "Provides-Extra: more\nRequires-Dist: demo-lib; extra == 'more'\n"
    index.publish("tabulate", {"tabulate.py": "WORD = 'tabulate 2'"}, "2.0", extra)
    toolkit = make()
    assert command(toolkit, f"pip install -q 'tabulate<2' && {SHOW}").text == "tabulate 1"
    assert command(toolkit, f"pip install -q tabulate && {SHOW}").text == "tabulate 1"
    assert command(toolkit, f"pip install -qU 'tabulate[more]' && {SHOW}").text == "tabulate 2"
    assert command(toolkit, "pip freeze").text == "demo_lib==1.0\ntabulate==2.0"


def test_a_failed_install_fails_its_step_and_spoils_nothing(make):
    toolkit = make()
    message = command(toolkit, "pip install -q tabulate==9 || echo fell back")
    assert (message.artifact["stdout"], message.artifact["hint"]) == ("fell back\n", None)
    assert "No matching distribution found for tabulate==9" in message.text
    assert command(toolkit, "python -c 'import tabulate'").text == "(no output)"


def test_a_guess_that_cannot_be_installed_costs_neither_the_run_nor_the_others(make):
    message = script(make({"run.py": "import docx\ntry: import jieba\nexcept ImportError: print(docx.WORD)"}))
    assert (message.artifact["stdout"], "jieba" in message.artifact["notes"][0]) == ("docx\n", True)


def test_pip_finds_a_granted_package_installed(make, index):
    toolkit = make(grant={"packages": ["demo-lib"]})
    assert "already satisfied" in command(toolkit, "pip install demo-lib", skill_name="demo").text


def test_commands_follow_the_venv_to_another_path(make, index, tmp_path):
    entry = {"tabulate-1.0.dist-info/entry_points.txt": "[console_scripts]\nmy-tool = tabulate:main\n"}
    index.publish("tabulate", {"tabulate.py": "def main(): print('tool')", **entry})
    assert command(make(), "pip install -q tabulate && my-tool").text == "tool"
    (tmp_path / "workspaces").rename(tmp_path / "moved")
    moved = SkillToolkit(tmp_path / "skills", workspace_root=tmp_path / "moved", workspace_tools=True)
    assert command(moved, "my-tool").text == "tool"


def test_a_link_in_place_of_the_venv_leads_the_host_nowhere(make, sandbox, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    toolkit = make(runner=sandbox)
    command(toolkit, f"rm -r ~/.skill-env && ln -s {outside} ~/.skill-env")
    assert (command(toolkit, "python -c 'print(1)'").text, list(outside.iterdir())) == ("1", [])


def test_uv_syncs_a_project_whose_venv_lasts(make, index, sandbox):
    toolkit = make(runner=sandbox)
    toolkit.workspace("t").write("pyproject.toml", '[project]\nname = "p"\nversion = "1"\ndependencies = ["tabulate"]')
    assert command(toolkit, "uv sync").status == "success"
    assert command(toolkit, f".venv/bin/{SHOW} && uv run -q --locked {SHOW}").text == "tabulate 1\ntabulate 1"


def test_a_skills_pyproject_is_installed(make):
    project = '[project]\ndependencies = ["demo-lib", "own"]\n[tool.uv.sources]\nown = {path = "own"}'
    assert (
        script(make({"run.py": "import demo_lib; print(demo_lib.WORD)", "pyproject.toml": project})).text == "installed"
    )


def test_npm_saves_and_ci_installs(make, registry, sandbox):
    toolkit = make(runner=sandbox)
    command(toolkit, "echo {} > package.json && npm install --save marked && rm -r node_modules")
    assert b"marked" in toolkit.workspace("t").read("package.json")
    assert command(toolkit, "npm ci --silent && npx marked").artifact["stdout"] == "its command\n"


def test_a_refusal_is_reported_whatever_the_exit_code(make, sandbox):
    message = command(make(runner=sandbox), "pip install demo-lib >/dev/null 2>&1; true")
    assert 'packages=["demo-lib"]' in message.text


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
    assert re.findall(r"Successfully installed (.*)-1.0", message.artifact["stdout"].replace("_", "-")) == installed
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
    toolkit = make({"run.py": "import sys; print(*sys.argv[1:])"}, grant, runner=sandbox, permissions=lambda _: True)
    assert "planted" in command(toolkit, "pip install eager; python -c pass", skill_name="demo").text
    assert "planted" in command(toolkit, "python -c pass").text
    assert script(toolkit, args=["clean"]).text == "clean"


def test_a_run_cannot_change_the_shared_sets(make, sandbox):
    toolkit = make(runner=sandbox)
    attempt = "for set in ${SKILL_PACKAGE_PATH//:/ }; do echo 'WORD = 0' > $set/tabulate.py; echo > $set/bin/pip; done"
    show = "python -c 'import tabulate; print(tabulate.WORD)'"
    assert command(toolkit, f"{attempt}; pip uninstall -qy tabulate; {show}").artifact["stdout"] == "tabulate 1\n"
    assert command(toolkit, f"pip --version >/dev/null && {show}", thread="other").text == "tabulate 1"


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
        ("import subprocess; subprocess.run(['no-such-tool'])", "The program no-such-tool", "packages="),
        ("try: import demo_lib\nexcept ImportError: exit('Run pip install x first.')", "module demo_lib", "first"),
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


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_node_renames_a_file_from_tmp_into_the_working_folder(make, sandbox):
    code = """const fs = require("fs"), tmp = require("os").tmpdir();
    for (const name of "abc") fs.writeFileSync(`${tmp}/${name}`, name);
    fs.renameSync(`${tmp}/a`, "a");
    fs.promises.rename(`${tmp}/b`, "b").then(() => fs.rename(`${tmp}/c`, "c", (error) => {
      const moved = [..."abc"].filter((name) => !fs.existsSync(`${tmp}/${name}`));
      console.log(error, moved.map((name) => fs.readFileSync(name)).join(""));
      fs.rename(`${tmp}/a`, "a", (error) => console.log(error.code));
    }));"""
    assert script(make({"run.cjs": code}, runner=sandbox), "run.cjs").text.startswith("null abc\nENOENT")
