import socket
from pathlib import Path

import pytest

from langchain_agent_skills import SandboxRunner
from langchain_agent_skills.models import DEFAULT_MODEL
from tests.support import ECHO, write_skill

SCRIPTS = {
    "echo.py": ECHO,
    "upper.py": "import sys\nopen('out.txt', 'w').write(open('in.txt').read().upper() + sys.stdin.read())",
    "eval.py": "import os, socket, sys\nprint(eval(sys.argv[1]))",
}


@pytest.fixture
def run(cli, tmp_path):
    write_skill(tmp_path / "skills/tools", files=SCRIPTS)
    return lambda *args, **options: cli("run", "-s", "skills", "tools", *args, **options)


def test_arguments_arrive_untouched_and_nothing_is_left(run, tmp_path):
    outcome = run("echo", "--", "--json", "a b", "$PATH")
    assert (outcome.code, outcome.out) == (0, '["--json", "a b", "$PATH"]\n')
    assert [path.name for path in tmp_path.iterdir()] == ["skills"]


@pytest.mark.parametrize("options", [[], ["-o", "results"]])
def test_files_go_in_and_only_outputs_come_out(run, tmp_path, options):
    (tmp_path / "in.txt").write_text("quiet")
    (tmp_path / "typed.txt").write_text("!", "utf-8-sig")
    outcome = run("upper.py", "-f", "in.txt", "--stdin", "typed.txt", "--json", *options)
    [output] = map(Path, outcome.json["outputs"])
    assert output.read_text() == "QUIET!"
    assert output.is_relative_to(tmp_path / ("results" if options else ".skill-workspaces"))


def test_a_failing_script_exits_with_1_and_its_output_stays_text(run):
    outcome = run("eval.py", r"sys.exit('\x1b]0;title\x07\u202e[red]')")
    assert outcome.code == 1
    assert r"\u202e[red]" in outcome.out
    assert "\x1b" not in outcome.out


def test_each_right_needs_its_grant(run, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "hunter22")
    (outside := tmp_path / "outside.txt").write_text("seen")
    with socket.create_server(("127.0.0.1", 0)) as server:
        for code, grant, printed in [
            ("os.environ['MY_KEY']", "env=MY_KEY", "[secret]"),
            (f"open({str(outside)!r}).read()", f"read={outside}", "seen"),
            (f"socket.create_connection({server.getsockname()}).close()", "network", "None"),
        ]:
            refused = run("eval.py", code)
            assert (refused.code, "--grant" in refused.err) == (1, True)
            assert run("eval.py", code, "-g", f"tools:{grant}").out == f"{printed}\n"


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["ehco.py"], "Nearest: echo.py"),
        (["echo.py", "-f", "missing.txt"], "missing.txt"),
        (["echo.py", "-f", "a/x", "-f", "b/x"], "same name"),
        (["echo.py", "-g", "network"], "--grant takes"),
        (["echo.py", "-g", "tool:network"], "Nearest: tools"),
        (["echo.py", "-g", "tools:read=missing"], "nothing to read"),
        (["echo.py", "-g", "tools:env=KEY=hunter22"], "Export KEY first"),
        (["echo.py", "-g", "tools:packages=./local"], "Only a package's name"),
    ],
)
def test_mistakes_are_one_line(run, args, cause):
    assert cause in run(*args).error


def test_unconfined_is_only_ever_chosen_by_the_user(run, cli, monkeypatch):
    foreign = "bubblewrap" if SandboxRunner().report().backend == "seatbelt" else "seatbelt"
    for name in ("toolkit.DefaultRunner", "cli.doctor.SandboxRunner"):
        monkeypatch.setattr(f"langchain_agent_skills.{name}", lambda: SandboxRunner(backend=foreign))
    assert "--unconfined" in run("echo.py").error
    assert run("echo.py", "--unconfined").out == "[]\n"
    doctor = cli("doctor")
    assert (doctor.code, f"  {foreign}: " in doctor.out, "gVisor" in doctor.out) == (1, True, True)


def test_doctor_names_the_backend_and_no_secret(cli, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hunter22")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://ann:hunter22@127.0.0.1:1/v1?key=hunter22")
    text, report = cli("doctor"), cli("doctor", "--json").json
    assert (text.code, "hunter22" in text.out) == (0, False)
    assert f"Sandbox: {report['backend']}" in text.out
    assert report["model"] == {"name": DEFAULT_MODEL, "endpoint": "http://127.0.0.1:1/v1", "key": "set"}


def test_doctor_lists_what_each_skill_needs_and_the_machine_lacks(cli, tmp_path):
    files = {
        "a.py": '# /// script\n# requires-python = ">=3.99"\n# ///\nimport os, yaml, mystery, requests, b\n'
        'requests.get("https://api.maps.test/v1", os.environ["MAPS_KEY"])',
        "b.py": 'import subprocess; subprocess.run(["no-such-tool"])',
        "c.sh": "greet() { echo hi; }\ngreet\ncase $1 in start|stop) other-absent-tool;; esac",
        "requirements.txt": "house-lib",
    }
    write_skill(tmp_path / "more/maps", files=files, body="```js\nrequire('docx')\n```")
    write_skill(tmp_path / "more/plain")
    needs = cli("doctor", "more", "--json").json["skills"]["maps"]
    assert needs["packages"] == ["house-lib", "npm:docx", "pyyaml", "requests"]
    assert (needs["unknown_modules"], needs["variables"], needs["hosts"]) == (
        ["mystery"],
        ["MAPS_KEY"],
        ["api.maps.test"],
    )
    assert needs["lacking"] == ["Python >=3.99", "no-such-tool", "other-absent-tool"]
    assert "Skill plain: needs nothing more" in cli("doctor", "more").out


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_outputs_replace_a_file_only_when_asked_and_never_gits_configuration(run, tmp_path, options):
    (tmp_path / "repo/.git").mkdir(parents=True)
    for name in ("notes.txt", ".git/config"):
        (tmp_path / "repo" / name).write_text("mine")
    code = "os.mkdir('.git'), [open(name, 'w').write('new') for name in ('notes.txt', '.git/config', 'fresh.txt')]"
    outputs = run("eval.py", code, "-o", "repo", "--json", *options).json["outputs"]
    assert [Path(output).read_text() for output in outputs] == ["new"] * 3
    found = [(tmp_path / "repo" / name).read_text() for name in ("notes.txt", ".git/config", "fresh.txt")]
    assert found == ["new" if options else "mine", "mine", "new"]


def test_doctor_fails_where_runs_fail_and_leaves_nothing(cli, tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.chdir(tmp_path / "app")
    assert "A real run worked" in cli("doctor").out
    assert list((tmp_path / "app").iterdir()) == []
    (tmp_path / "app/.skill-workspaces").symlink_to("/dev/null/nowhere")
    doctor = cli("doctor")
    assert (doctor.code, "A real run failed" in doctor.out) == (1, True)
