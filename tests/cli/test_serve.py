import socket
import subprocess
import sys

from mcp import StdioServerParameters

from langchain_agent_skills import BUNDLED_SKILLS, MCPSource, SkillToolkit
from tests.support import names, wait_until

SERVE = ["-c", "from langchain_agent_skills.cli import main; main()", "serve", str(BUNDLED_SKILLS / "unit-converter")]


def test_stdio():
    server = StdioServerParameters(command=sys.executable, args=SERVE)
    assert names(SkillToolkit(MCPSource(server))) == ["unit-converter"]


def test_http():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, *SERVE, "--port", str(port)], stderr=subprocess.PIPE) as server:
        try:
            assert b"Serving at" in server.stderr.readline()
            wait_until(is_listening)
            assert names(SkillToolkit(MCPSource(f"http://127.0.0.1:{port}/mcp"))) == ["unit-converter"]
        finally:
            server.terminate()


def test_a_port_in_use_is_one_line(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("serve", BUNDLED_SKILLS, "--port", taken.getsockname()[1]).error
