"""The example under the real `langgraph dev`, which raises on a blocking call on its event loop."""

import re
import shutil
import socket
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import httpx
import pytest
from langgraph_sdk import get_sync_client

from langchain_agent_skills import SkillToolkit
from tests.examples.support import offline_environment
from tests.support import ROOT, wait_until

pytestmark = pytest.mark.skipif(
    not find_spec("langgraph_runtime_inmem"), reason="No LangGraph server: install the `examples` dependency group."
)
BLOCKS = """
import os
from langgraph.graph import START, MessagesState, StateGraph

async def block(state):
    os.mkdir("made-on-the-loop")

graph = StateGraph(MessagesState).add_node(block).add_edge(START, "block").compile()
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone") / "examples/server"
    shutil.copytree(ROOT / "examples/server", folder, ignore=shutil.ignore_patterns(".*"))
    (folder / "blocks.py").write_text(BLOCKS)
    config = folder / "langgraph.json"
    config.write_text(config.read_text().replace('"graphs": {', '"graphs": {"blocks": "./blocks.py:graph",'))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", folder.parent / "server.log"
    command = [sys.executable, "-m", "langgraph_cli", "dev", "--no-browser", "--no-reload"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    env = offline_environment() | {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "1"}

    def is_up():
        assert process.poll() is None, log.read_text()
        try:
            return httpx.get(f"{url}/ok", trust_env=False).is_success
        except httpx.TransportError:
            return False

    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=out) as process:
        try:
            wait_until(is_up)
            with get_sync_client(url=url, api_key=None) as client:
                yield SimpleNamespace(client=client, url=url, folder=folder, log=log)
        finally:
            process.kill()


@pytest.mark.parametrize("assistant", ["agent", "graph"])
def test_a_thread_uses_every_tool_with_no_blocking_call(server, assistant):
    logged, runs = len(server.log.read_text()), server.client.runs
    thread = server.client.threads.create()["thread_id"]
    workspace = SkillToolkit(workspace_root=server.folder / ".skill-workspaces").workspace(thread)
    state = runs.wait(thread, assistant, input={"messages": [{"role": "user", "content": "Convert 26.2 miles."}]})
    for tool in ("run_skill_script", "run_workspace_command"):
        [pause] = state["__interrupt__"]
        assert pause["value"]["action_requests"][0]["name"] == tool
        assert tool not in [message.get("name") for message in state["messages"]]
        state = runs.wait(thread, assistant, command={"resume": {"decisions": [{"type": "approve"}]}})

    assert [(message["name"], message["status"]) for message in state["messages"] if message["type"] == "tool"] == [
        (name, "success")
        for name in (
            *("search_skills", "load_skill", "read_skill_resource", "run_skill_script"),
            *("write_workspace_file", "edit_workspace_file", "run_workspace_command", "read_workspace_file"),
        )
    ]
    assert "This model is scripted" in state["messages"][-1]["content"]
    assert workspace.read("copy.txt") == b"A marathon is 42.1647 kilometers."
    assert not re.search("Blocking ?(call|Error)", server.log.read_text()[logged:])


def test_the_server_does_refuse_a_blocking_call(server):
    with pytest.raises(Exception, match="Blocking"):
        server.client.runs.wait(None, "blocks", input={"messages": []})
    assert not (server.folder / "made-on-the-loop").exists()


def test_the_readmes_client(server, capsys):
    [code] = re.findall(r"```python\n(.*?)```", (server.folder / "README.md").read_text(), re.DOTALL)
    exec(code.replace('"http://127.0.0.1:2024"', f"{server.url!r}, api_key=None"), {})
    assert "42.1647" in capsys.readouterr().out
