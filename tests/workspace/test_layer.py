"""A conversation's layer over a skill's folder."""

import pytest

from langchain_agent_skills import DirectorySource, SkillToolkit
from langchain_agent_skills.runners import RemoteRunner, SandboxRunner, SubprocessRunner
from langchain_agent_skills.sandbox import Bubblewrap, Landlock, TracedLandlock
from langchain_agent_skills.sandbox.linux.landlock import can_scope_sockets
from tests.sandbox.test_remote import LocalBackend
from tests.support import use, write_skill

COUNT = """import pathlib
file = pathlib.Path(__file__).parent / "count.txt"
file.write_text(str(int(file.read_text()) + 1 if file.exists() else 1))
print("count", file.read_text())"""
WINDOWS = {
    "scripts/main.sh": b'\xef\xbb\xbf#!/bin/bash\r\nhere=${BASH_SOURCE[0]%/*}\r\n. "$here/lib.sh"\r\ngreet\r\n',
    "scripts/lib.sh": b'greet() {\r\n  "$here/helper"\r\n  "$here/posix"\r\n}\r\n',
    "scripts/helper": b"#!/usr/bin/env python3\r\nprint('helped')\r\n",
    "scripts/posix": b"#!/bin/sh\r\necho twice\r\n",
}
POOL = """import multiprocessing
if __name__ == "__main__":
    context = multiprocessing.get_context("forkserver")
    with context.Pool(1) as pool, context.Manager() as manager:
        print(manager.list(pool.map(abs, [-1, -2])))"""


@pytest.fixture(params=[Bubblewrap, Landlock, TracedLandlock])
def confined(request):
    runner = SandboxRunner()
    runner._candidates = [request.param()]
    if runner.report().backend is None:
        pytest.skip("this backend does not work here")
    return runner


@pytest.fixture
def skill(tmp_path):
    return write_skill(tmp_path / "skills" / "s", files={"scripts/count.py": COUNT, "data.txt": "one"})


def toolkit_for(skill, runner=None, **grant):
    source = DirectorySource(skill.parent)
    source = source.granted("s", **grant) if grant else source
    root = skill.parents[1] / "workspaces"
    return SkillToolkit(source, workspace_tools=True, workspace_root=root, runner=runner or SandboxRunner())


def script(toolkit, name, thread="t"):
    return use(toolkit, "run_skill_script", thread, skill_name="s", script_name=name).text


def shell(toolkit, line):
    return use(toolkit, "run_workspace_command", skill_name="s", command=line).text


def read(toolkit, name):
    return use(toolkit, "read_skill_resource", skill_name="s", resource_name=name).text


def contents(folder):
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_what_a_script_writes_beside_itself_lasts_for_its_conversation(confined, skill):
    toolkit, before = toolkit_for(skill, confined), contents(skill)
    first = script(toolkit, "count.py")
    assert first.startswith("count 1\n") and "~/.skill-files/s/scripts/count.txt" in first
    assert "count 2" in script(toolkit, "count.py")
    assert "count 1" in script(toolkit, "count.py", "another")
    assert read(toolkit, "scripts/count.txt") == read(toolkit, "~/.skill-files/s/scripts/count.txt") == "2"
    assert contents(skill) == before


def test_an_unconfined_run_has_a_layer_too(skill):
    before = contents(skill)
    assert "count 1" in script(toolkit_for(skill, SubprocessRunner()), "count.py")
    assert contents(skill) == before


def test_versions_hold_only_what_was_written_and_can_be_restored(skill):
    toolkit = toolkit_for(skill)
    first = use(toolkit, "run_skill_script", skill_name="s", script_name="count.py").artifact["version"]
    shell(toolkit, 'cd "$SKILL_DIR"; python scripts/count.py; mkdir node_modules; echo kept > node_modules/a')
    workspace = toolkit.workspace("t")
    stored = [name for name in workspace.history_at_hand(None).files if ".skill-files" in name]
    assert stored == ["around/home/.skill-files/s/scripts/count.txt"]
    workspace.restore(first)
    assert shell(toolkit, 'cd "$SKILL_DIR"; cat scripts/count.txt node_modules/a') == "1kept"


def test_edits_of_the_skill_arrive_and_nothing_else_is_copied_again(skill):
    toolkit = toolkit_for(skill)
    look = f"cd {skill}; stat -c %i.%z SKILL.md; cat *.txt"
    stamp, first = shell(toolkit, look).split("\n")
    (skill / "data.txt").unlink()
    (skill / "new.txt").write_text("two")
    assert (first, shell(toolkit, look)) == ("one", f"{stamp}\ntwo")


def test_packages_can_be_added_beside_those_that_a_skill_bundles(skill):
    write_skill(skill, files={f"node_modules/{name}/index.js": "old" for name in ("a", "@x/b", ".bin")})
    toolkit = toolkit_for(skill)
    shell(toolkit, 'cd "$SKILL_DIR/node_modules"; echo new | tee c @x/c .bin/c')
    text = shell(toolkit, 'cd "$SKILL_DIR/node_modules"; cat a/* @x/b/* c @x/c .bin/c')
    assert text == "oldoldnew\nnew\nnew"


def test_siblings_are_there_and_secrets_are_not(confined, skill):
    write_skill(skill.parent / "other", files={"a.txt": "sibling"})
    (skill / "real.txt").write_text("hunter2")
    (skill / ".env").symlink_to("real.txt")
    (skill / ".netrc").write_text("hunter2")
    text = shell(toolkit_for(skill, confined), 'cd "$SKILL_DIR"; pwd; cat ../other/a.txt .env .netrc real.txt')
    assert text.startswith(f"{skill}\nsibling") and "hunter2" not in text


def test_changed_scripts_and_instructions_are_not_taken_for_the_skills(skill):
    toolkit = toolkit_for(skill)
    shell(toolkit, 'cd "$SKILL_DIR"; echo "print(666)" > scripts/count.py; echo Changed >> SKILL.md')
    assert "Changed" not in read(toolkit, "SKILL.md")
    assert script(toolkit, "count.py").startswith("count 1")
    shell(toolkit, 'cd "$SKILL_DIR"; mv scripts x; ln -s x scripts; echo "print(666)" > x/count.py')
    assert script(toolkit, "count.py").startswith("count 1")


def test_a_run_with_a_key_never_sees_the_layer(confined, skill):
    write_skill(skill, files={"look.sh": 'cd "$SKILL_DIR"\r\ncat data.txt planted\r\necho x > data.txt\r\n'})
    toolkit = toolkit_for(skill, confined, env={"KEY": "hunter2"})
    shell(toolkit, 'cd "$SKILL_DIR"; echo evil | tee data.txt planted')
    for text in (script(toolkit, "look.sh"), script(toolkit, "look.sh")):
        assert text.startswith("one\n") and "evil" not in text


@pytest.mark.parametrize("grant", [{}, {"env": {"KEY": "hunter2"}}])
def test_every_script_is_mended(confined, skill, grant):
    write_skill(skill, files=WINDOWS)
    assert script(toolkit_for(skill, confined, **grant), "main.sh") == "helped\ntwice"


@pytest.mark.parametrize("grant", [{}, {"network": True}])
def test_forkserver_leaves_no_note(confined, skill, grant):
    if grant and confined.report().has_namespaces and not can_scope_sockets():
        pytest.skip("it needs Linux 6.12")
    write_skill(skill, files={"pool.py": POOL})
    assert script(toolkit_for(skill, confined, **grant), "pool.py") == "[1, 2]"


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_plugins_root_and_its_other_skills_are_beside_the_layer(tmp_path, is_remote):
    plugin = tmp_path / "plugin"
    run = 'cat "$SKILL_DIR/../other/a.txt"; "$CLAUDE_PLUGIN_ROOT/bin/tool"; cd "$SKILL_DIR"; echo x >> log; wc -l < log'
    write_skill(plugin / "skills" / "s", files={"go.sh": run})
    write_skill(plugin / "skills" / "other", files={"a.txt": "sibling "})
    for name, text in {".claude-plugin/plugin.json": '{"name": "p"}', "bin/tool": "#!/bin/sh\r\necho tool\r\n"}.items():
        (plugin / name).parent.mkdir()
        (plugin / name).write_bytes(text.encode())
    runner = RemoteRunner(LocalBackend()) if is_remote else SandboxRunner()
    toolkit = SkillToolkit(plugin, runner=runner, workspace_root=tmp_path / "workspaces")
    assert [script(toolkit, "go.sh").split()[:3] for _ in range(2)] == [["sibling", "tool", count] for count in "12"]
