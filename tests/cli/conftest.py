import io
import json
import os
import socket
from dataclasses import dataclass

import pytest

from langchain_agent_skills.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def error(self):
        """The one line of a command that could not do its work."""
        assert self.code == 2
        [line] = self.err.splitlines()
        assert line.startswith("Error: ")
        return line


@pytest.fixture
def cli(in_tmp_path, capsys, monkeypatch):
    """Runs the command in this process, with none of the developer's model settings."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_", "FORCE_COLOR"))]:
        monkeypatch.delenv(name)

    def run(*args, stdin=""):
        monkeypatch.setattr("sys.stdin", io.StringIO(stdin))
        with pytest.raises(SystemExit) as ended:
            main([str(arg) for arg in args])
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]
