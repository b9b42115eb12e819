"""The application's side, on a Python that lacks what Windows lacks. This is no run on Windows."""

import os
import socket
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from langchain_agent_skills._util import trees
from langchain_agent_skills.sandbox import Policy, scratch
from langchain_agent_skills.sandbox.proxy import open_proxy, server
from langchain_agent_skills.workspace import tree
from langchain_agent_skills.workspace.events import OutsideError

WINDOWS = SimpleNamespace(platform="win32")
WITHOUT_POSIX = """
import functools, importlib, os, select, signal, socket, sys, types
import asyncio, platformdirs, langchain.agents  # others choose their own way by the real platform
from filelock import FileLock

for name, module in list(sys.modules.items()):  # its locks for Windows cannot run here
    if name.startswith("filelock") and hasattr(module, "os"):
        module.os = types.SimpleNamespace(**vars(os))
pair = functools.partial(socket.socketpair, socket.AF_UNIX)
socket.socketpair = lambda: pair()  # asyncio needs one, which Windows makes from TCP
sys.modules.update(dict.fromkeys("fcntl pwd grp resource termios tty pty inotify_simple".split()))
for module, names in {
    os: "getuid geteuid getgid getegid fork register_at_fork killpg setsid uname sysconf statvfs chown fchmod"
        " O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_CLOEXEC O_PATH O_ACCMODE",
    socket: "AF_UNIX send_fds recv_fds",
    signal: "SIGKILL SIGHUP SIGPIPE",
    select: "poll",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
os.supports_dir_fd = set()

import langchain_agent_skills as package
for door in "cli workspace packages runners sources sandbox sandbox.proxy".split():
    importlib.import_module(f"{package.__name__}.{door}")
assert f"{package.__name__}.sandbox.standalone.libc" not in sys.modules, "Windows has no C library to load"

class Windows:
    platform = "win32"
    def __getattr__(self, name): return getattr(sys, name)

toolkit_class = package.SkillToolkit
for name, module in list(sys.modules.items()):
    if name.startswith(package.__name__) and getattr(module, "sys", None) is sys:
        module.sys = Windows()
toolkit = toolkit_class(sys.argv[1], workspace_root=sys.argv[2])
assert "load_skill" in [tool.name for tool in toolkit.get_tools()]
workspace = toolkit.workspace("thread")
workspace.write("notes/a.txt", "one")
workspace.write("notes/a.txt", "two")
print(workspace.read("notes/a.txt"))
"""


def test_toolkit_is_built_and_keeps_files_without_posix(tmp_path):
    (skill := tmp_path / "skills/greet").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nSay hello.\n")
    argv = [sys.executable, "-c", WITHOUT_POSIX, skill.parent, tmp_path / "spaces"]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert "two" in done.stdout


@pytest.mark.parametrize("name", [r"..\x", r"a/b\..\..\..\x", "C:x", "a.txt:stream", ".git./config", "a/NUL.txt"])
def test_name_that_windows_reads_as_another_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tree, "sys", WINDOWS)
    with pytest.raises(OutsideError):
        tree.Tree(tmp_path).write(name, [b"text"])
    tree.Tree(tmp_path).make_folder("plain/folder")


def test_read_only_file_is_made_removable_but_not_through_a_link(tmp_path, monkeypatch):
    monkeypatch.setattr(trees, "sys", WINDOWS)
    (file := tmp_path / "object").touch(0o444)
    (tmp_path / "link").symlink_to(file)
    trees.make_removable(str(tmp_path / "link"))
    assert not file.stat().st_mode & stat.S_IWRITE
    trees.make_removable(str(file))
    assert file.stat().st_mode & stat.S_IWRITE


def test_dead_workers_scratch_folder_goes_and_a_live_one_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "sys", WINDOWS)
    (tmp_path / "skill-scratch-dead").mkdir()
    with scratch.scratch_folder(tmp_path) as first, scratch.scratch_folder(tmp_path) as second:
        assert {path for path in tmp_path.iterdir() if path.is_dir()} == {first, second}
    assert not os.listdir(tmp_path)


def test_proxy_opens_without_unix_sockets(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "sys", WINDOWS)
    with (
        open_proxy(Policy(), tmp_path) as proxy,
        socket.create_connection(("127.0.0.1", proxy.listen_on_loopback()), timeout=20) as client,
    ):
        assert not proxy.socket_path.exists()
        client.sendall(b"GET http://site.invalid/ HTTP/1.1\r\nHost: site.invalid\r\n\r\n")
        assert client.recv(12) == b"HTTP/1.1 407"
