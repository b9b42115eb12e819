import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.runners import SubprocessRunner
from langchain_agent_skills.runners.command import script_argv
from langchain_agent_skills.sandbox import local
from langchain_agent_skills.sandbox.interpreters import find_interpreters
from langchain_agent_skills.skill.grant import Grant

SCRIPTS = {
    "a.py": ("python", b"import sys; print(sys.argv[1])"),
    "no-extension": ("python", b"#!/usr/bin/env python3\r\nimport sys; print(sys.argv[1])\r\n"),
    "a.sh": ("bash", b'echo "$1"'),
    "posix": ("bash", b'#!/bin/sh\nprintf "%s\\n" "$1"\n'),
    "a.mjs": ("node", b"console.log(process.argv[2])"),
    "a.ts": ("typescript", b"const word: string = process.argv[2]; console.log(word)"),
}


@pytest.mark.parametrize("name", SCRIPTS)
async def test_interpreter_is_chosen_and_no_shell_touches_arguments(backend, runner, bench, name):
    language, content = SCRIPTS[name]
    if language not in (("python", "bash") if backend == "container" else find_interpreters()):
        pytest.skip(f"nothing here runs {language}")
    result = await runner(bench.script(content, name, args=("a  $HOME; 中 *",)))
    assert (result.stdout, result.stderr, result.exit_code) == ("a  $HOME; 中 *\n", "", 0)


async def test_a_program_runs_directly(runner, bench):
    program = shutil.copy(shutil.which("echo"), bench.skill / "echo")
    assert (await runner(bench.request(script=program, args=("hi",)))).stdout == "hi\n"


async def test_environment_imports_and_streams(runner, backend, bench, monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "1")
    bench.file("core/util.py", "WORD = 'imported'")
    code = """
        import os, sys, tempfile
        from core.util import WORD
        print(WORD, os.environ.get("HOST_ONLY"), os.environ["KEY"], repr(sys.stdin.read()))
        assert os.environ["SKILL_DIR"] == os.environ["CLAUDE_SKILL_DIR"]
        open("out", "w").write(tempfile.mkstemp()[1])
        sys.exit(os.environ["SKILL_DIR"])
    """
    seen = {"stdout": "", "stderr": ""}
    on_output = lambda stream, text: seen.update({stream: seen[stream] + text})  # noqa: E731
    result = await runner(bench.script(code, grant=Grant(env={"KEY": "hunter2"}), on_output=on_output))
    assert seen == {"stdout": "imported None [secret] ''\n", "stderr": f"{bench.skill}\n"}
    assert (result.stdout, result.stderr, result.exit_code, result.backend) == (*seen.values(), 1, backend)
    assert not os.path.exists((bench.workspace / "out").read_text())
    assert not list(bench.skill.rglob("__pycache__"))


async def test_stdin_whether_read_or_not(runner, bench):
    assert (await runner(bench.command("wc -c", stdin="中" * 100_000))).stdout.strip() == "300000"
    assert (await runner(bench.command("true", stdin="x" * 1_000_000))).exit_code == 0


async def test_linked_skill_and_its_own_folder(runner, bench, tmp_path):
    bench.file("scripts/run.py", "print(open('run.py').read(5))")
    (link := tmp_path / "link").symlink_to(bench.skill)
    result = await runner(bench.request(skill_dir=link, script=link / "scripts/run.py", cwd=link / "scripts"))
    assert result.stdout == "print\n"


async def test_relative_paths_with_a_detour(runner, bench, tmp_path, monkeypatch):
    bench.file("run.py", "print('found')")
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    skill = Path("..", bench.skill.name)
    request = bench.request(workspace=Path("../workspaces/one"), skill_dir=skill, script=skill / "run.py")
    assert (await runner(request)).stdout == "found\n"


async def test_death_by_signal_is_an_exit_code(runner, bench):
    assert (await runner(bench.script("import os; os.kill(os.getpid(), 15)"))).exit_code == 143


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("python scripts/show.py assets/a.txt", "bundled"),
        ("python3 -m scripts.show assets/a.txt | cat", "bundled"),
        ("scripts/show.py assets/a.txt && ./scripts/show.py NOTES.md", "bundlednotes"),
        ("set -eu; cat assets/*.txt; ls assets", "bundleda.txt\n"),
        ("cp assets/a.txt NOTES.md; cat NOTES.md; rm NOTES.md", "bundled"),
        ("mkdir assets; printf own > assets/a.txt; cat assets/a.txt; rm -r assets", "own"),
        (
            "cat > f.py <<'EOF'\nimport scripts\nprint('assets/a.txt $1')\nEOF\npython f.py; rm f.py",
            "assets/a.txt $1\n",
        ),
        ("echo assets/a.txt | grep assets", "assets/a.txt\n"),
        ("cd scripts && python show.py ../NOTES.md", "notes"),
        ("mkdir d; touch d/NOTES.md; find . -name NOTES.md; rm -r d", "./d/NOTES.md\n"),
        ("yes | head -1", "y\n"),
        ("timeout 0.05 sleep 9; echo $?", "124\n"),
        ("python -c 'import sys; print(sys.base_prefix)'", sys.base_prefix + "\n"),
        pytest.param("wc -l <<EOF | tr -d ' '\n" + "long line\n" * 30_000 + "EOF", "30000\n", id="300 KB"),
    ],
)
async def test_commands_as_skills_spell_them(backend, runner, bench, command, expected):
    if backend == "container" and "base_prefix" in command:
        expected = "/usr\n"  # the image's Python
    bench.file("scripts/show.py", "import sys; print(open(sys.argv[1]).read(), end='')")
    bench.file("assets/a.txt", "bundled")
    notes = bench.file("NOTES.md", "notes")
    result = await runner(bench.command(command))
    assert (result.stdout, result.stderr) == (expected, "")
    assert (list(bench.workspace.iterdir()), notes.read_text()) == ([], "notes")


def test_python_gets_both_names_when_the_host_has_one(tmp_path, monkeypatch):
    (only := tmp_path / "python3.99").symlink_to(shutil.which("echo"))
    monkeypatch.setattr(local, "find_interpreters", lambda: {"python": (str(only),)})
    assert subprocess.check_output([local._python_folder(tmp_path) / "python", "a b"]) == b"a b\n"


async def test_runs_that_cannot_start_say_why(bench):
    for request, message in (
        (bench.request(script=bench.skill / "gone.py"), "gone.py does not exist"),
        (bench.script("#!/usr/bin/env no-such-language\n", "odd"), "needs no-such-language"),
        (bench.script("text", "notes"), "no known extension"),
        (bench.script("", args=("a\0b",)), "null byte"),
        (bench.request(), "either a script or a command"),
    ):
        with pytest.raises(SkillError, match=message):
            await SubprocessRunner()(request)
    with pytest.raises(SkillError, match="needs tsx, bun, deno"):
        script_argv(bench.file("a.ts", ""), "a.ts", {})
    with pytest.raises(ConfigurationError, match="above zero"):
        SubprocessRunner(timeout=0)
