import http.server
import os
import shutil
import subprocess
import sys
import threading
import urllib.request
import uuid
from datetime import timedelta
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import DirectorySource, RunResult, SandboxRunner, SkillError, SkillToolkit
from langchain_agent_skills.runs import processes
from langchain_agent_skills.sandbox import TracedLandlock
from langchain_agent_skills.sandbox.confined import PROXY_PORT
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.sandbox.conftest import make_runner
from tests.support import Agent, answers, use, wait_until, write_skill

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these tests cover the Linux backends")
SERVE = "python -m http.server 5173"
GET = "curl -sS --noproxy '*' http://localhost:5173/page.html"
TRY = "curl -sS -m 5 --noproxy '*' http://127.0.0.1:5173/page.html"


@pytest.fixture(params=["bubblewrap", "landlock", "traced"])
def runner(request):
    if request.param != "traced":
        return make_runner(request.param)
    make_runner("landlock")
    runner = SandboxRunner()
    runner._candidates = [TracedLandlock()]
    return runner


@pytest.fixture
def make(tmp_path):
    write_skill(tmp_path / "skills/s", files={"scripts/get.sh": TRY})

    def make(source=tmp_path / "skills", **options):
        return SkillToolkit(source, workspace_tools=True, workspace_root=tmp_path / "root", **options)

    yield make
    processes._end_all()
    processes._processes.clear()


def sh(toolkit, line, **more):
    return use(toolkit, "run_workspace_command", command=line, **more)


def start(toolkit, line, **more):
    reply = sh(toolkit, line, background=True, **more)
    assert reply.status == "success" and reply.artifact["running"], reply.text
    return reply.artifact["process_id"]


def manage(toolkit, process_id, action, **more):
    return use(toolkit, "manage_process", process_id=process_id, action=action, **more)


def is_alive(word):
    return subprocess.run(["grep", "-qsa", word, *Path("/proc").glob("[0-9]*/cmdline")]).returncode == 0


def sleeper():
    """Return a command, and a pattern that finds its process and not the search for it."""
    word = uuid.uuid4().hex
    return f"echo up; exec -a x{word} sleep 600", f"[x]{word}"


def test_server_is_reached_by_its_own_conversation_and_by_the_application(make, runner, tmp_path):
    toolkit = make(DirectorySource(tmp_path / "skills").granted("s", env={"KEY": "k-0123456789abcdef"}), runner=runner)
    process_id = start(toolkit, SERVE)
    assert sh(toolkit, f"echo hello > page.html; {GET}").artifact["stdout"] == "hello\n"
    assert sh(toolkit, TRY, thread="other").artifact["exit_code"] == 7
    assert use(toolkit, "run_skill_script", skill_name="s", script_name="get.sh").artifact["exit_code"] == 7
    assert "no process" in manage(toolkit, process_id, "stop", thread="other").text
    with toolkit.forward_port("t", 5173) as url:
        assert (
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/page.html").read() == b"hello\n"
        )
    with pytest.raises(SkillError, match="no background process"), toolkit.forward_port("other", 5173):
        pass
    stopped = manage(toolkit, process_id, "stop")
    assert stopped.status == "success" and "GET /page.html" in stopped.text and not stopped.artifact["running"]
    assert sh(toolkit, TRY).artifact["exit_code"] == 7


def test_run_finds_a_server_that_opens_its_port_later(make, runner):
    toolkit = make(runner=runner)
    start(toolkit, f"echo waiting; until [ -e page.html ]; do sleep 0.05; done; {SERVE}")
    assert sh(toolkit, f"echo hi > page.html; until {GET}; do sleep 0.1; done", timeout=60).artifact["stdout"] == "hi\n"


def test_containment_holds_through_a_background_process(make, runner, tmp_path):
    class Canary(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            reached.append(self.path)
            self.send_error(404)

    reached, secret = [], tmp_path / "canary"
    secret.write_text("canary-text")
    with http.server.HTTPServer(("127.0.0.1", 0), Canary) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        toolkit = make(DirectorySource(tmp_path / "skills").granted("s", network=[host]), runner=runner)
        line = f"curl -s http://{host}/own; curl -s --noproxy '*' http://{host}/direct; cat {secret}"
        line += "; echo $http_proxy > proxy"
        first = sh(toolkit, f"{line}; {SERVE}", skill_name="s", background=True)
        wait_until(lambda: "localhost:5173" in manage(toolkit, first.artifact["process_id"], "output").text)
        assert "canary-text" not in first.text
        later = sh(toolkit, f'curl -sS --noproxy "" -x "$(cat proxy)" http://{host}/borrowed')
        server.shutdown()
    assert reached == ["/own"], later.text
    servers = processes.servers_in(toolkit.workspace("t"))
    assert servers.ports() == {5173}
    for port in (PROXY_PORT, server.server_port):
        with pytest.raises(ConnectionRefusedError):
            servers.connect(port)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs Chromium")
def test_browser_tests_a_dev_server(make, runner):
    toolkit = make(runner=runner)
    start(toolkit, SERVE)
    toolkit.workspace("t").write("page.html", "<body><script>document.write(6 * 7, 'px')</script>")
    reply = sh(toolkit, "chromium --headless --no-sandbox --disable-gpu --dump-dom http://localhost:5173/page.html")
    assert "42px" in reply.artifact["stdout"], reply.text


def test_start_says_at_once_that_it_died(make):
    reply = sh(make(), "echo broken; exit 3", background=True)
    assert (reply.status, reply.artifact["exit_code"], reply.artifact["running"]) == ("error", 3, False)
    assert "broken" in reply.text and not processes._processes


def test_timeout_is_the_calls_own_within_a_limit(make):
    toolkit = make(runner=SandboxRunner(timeout=0.2))
    assert sh(toolkit, "sleep 0.5; echo done", timeout=60).text == "done"
    assert "3600" in sh(toolkit, "true", timeout=120_000).text


@pytest.mark.parametrize("in_project", [False, True])
def test_file_is_saved_and_reported_once_it_is_whole(make, tmp_path, in_project):
    (tmp_path / "project").mkdir()
    toolkit = make(project=tmp_path / "project" if in_project else None)
    line = (
        "exec 3> out.txt; echo half >&3; echo up; read; echo whole >&3; exec 3>&-; echo x > .envrc; echo closed; read"
    )
    process_id, workspace = start(toolkit, line), toolkit.workspace("t")
    assert sh(toolkit, "cat out.txt").text == "half"
    assert not (tmp_path / "project/out.txt").exists()
    assert not any("out.txt" in str(version) for version in workspace.history_at_hand(None).versions)
    reply = manage(toolkit, process_id, "input", text="go")
    assert reply.artifact["stdout"] == "closed\n" and "out.txt" in reply.artifact["created"]
    assert reply.artifact["held"] == ([".envrc"] if in_project else [])
    version = None if in_project else reply.artifact["version"]
    assert workspace.read("out.txt", version=version) == b"half\nwhole\n"


def test_idle_process_is_ended_and_its_files_are_saved(make, monkeypatch):
    monkeypatch.setattr(processes, "SECONDS_BETWEEN_CHECKS", 0.05)
    toolkit = make()
    process_id = start(toolkit, "trap 'echo bye > last.txt; exit' TERM; echo up; read")
    monkeypatch.setattr(processes, "IDLE_SECONDS", 0)
    assert processes._processes[process_id].closed.wait(60)
    workspace = toolkit.workspace("t")
    assert workspace.read("last.txt", version=len(workspace.history_at_hand(None).versions)) == b"bye\n"
    reply = manage(toolkit, process_id, "output")
    assert "nothing was run here" in reply.text and reply.artifact["created"] == ["last.txt"]
    assert "another worker" in manage(toolkit, process_id, "output").text


@pytest.mark.parametrize("way", ["delete", "erase", "prune"])
def test_process_ends_with_its_workspace(make, way):
    toolkit, (line, pattern) = make(tenant="a"), sleeper()
    start(toolkit, line)
    assert is_alive(pattern)
    {
        "delete": toolkit.workspace("t").delete,
        "erase": lambda: toolkit.erase("a"),
        "prune": lambda: toolkit.prune(older_than=timedelta(0)),
    }[way]()
    assert not is_alive(pattern) and toolkit.workspaces() == []


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), 9)", "sys.exit()"])
def test_process_ends_with_its_worker(tmp_path, ending):
    line, pattern = sleeper()
    code = f"""import os, sys
from langchain_agent_skills import SkillToolkit
from tests.support import use
toolkit = SkillToolkit(workspace_tools=True, workspace_root={str(tmp_path)!r})
print(use(toolkit, "run_workspace_command", command={line!r}, background=True).artifact["running"], flush=True)
{ending}"""
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    assert (
        subprocess.run([sys.executable], input=code, env=env, capture_output=True, text=True, timeout=60).stdout
        == "True\n"
    )
    wait_until(lambda: not is_alive(pattern))


def test_number_of_processes_is_limited(make, monkeypatch):
    monkeypatch.setattr(processes, "MOST_IN_A_CONVERSATION", 1)
    monkeypatch.setattr(processes, "MOST_IN_ALL", 2)
    toolkit = make()
    process_id = start(toolkit, "echo up; read")
    assert process_id in sh(toolkit, "read", background=True).text
    start(toolkit, "echo up; read", thread="second")
    assert "limit of 2" in sh(toolkit, "read", background=True, thread="third").text


def test_input_is_no_way_round_approval(make):
    toolkit = make(approval=lambda run: "touch" in (run.command or ""))
    process_id = start(toolkit, "echo up; bash")
    call = tool_call("manage_process", process_id=process_id, action="input", text="touch made; echo sent")
    model = ScriptedModel([call, "Done."])
    agent = Agent(create_agent(model, middleware=[toolkit.middleware()], checkpointer=InMemorySaver()))
    [pause] = agent.ask()["__interrupt__"]
    assert "stdin: touch made" in pause.value["action_requests"][0]["description"]
    assert toolkit.workspace("t").files() == []
    assert answers(agent.decide({"type": "approve"}))[0].startswith("sent")
    assert toolkit.workspace("t").files() == ["made"]


def test_script_that_holds_a_key_does_not_stay_in_the_background(make, tmp_path):
    toolkit = make(DirectorySource(tmp_path / "skills").granted("s", env={"KEY": "k-0123456789abcdef"}))
    reply = use(toolkit, "run_skill_script", skill_name="s", script_name="get.sh", background=True)
    assert reply.status == "error" and "holds a key" in reply.text


def test_runner_that_cannot_does_not_offer_it(make):
    toolkit = make(runner=lambda request: RunResult())
    tools = {tool.name: tool for tool in toolkit.get_tools()}
    assert "manage_process" not in tools and "background" not in tools["run_workspace_command"].args
    assert "cannot keep" in sh(toolkit, "true", background=True).text
