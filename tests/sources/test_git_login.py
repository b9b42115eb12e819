"""A login in a repository's URL reaches its server, and no process's arguments or file."""

import base64
import contextlib

import psutil
import pytest

from langchain_agent_skills.errors import SourceError
from langchain_agent_skills.sources.fetched.git import GitSource
from tests.sources.helpers import commit, git, listed, names, site, skill_md, write

TOKEN = "t0ken0123456789"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A user whose git saves every login that works, and who fetches from this host by another way."""
    rewrite = '[url "file:///nowhere/"]\ninsteadOf = http://127.0.0.1\n'
    write(tmp_path, {"home/.gitconfig": f"[credential]\nhelper = store\n{rewrite}"})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("GIT_CONFIG_GLOBAL", "GIT_ASKPASS", "SSH_ASKPASS", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


@pytest.fixture
def forge(tmp_path, home, cache):
    """Serves a repository to `login` alone. At each request it notes what another user of the machine could see."""
    commit(tmp_path / "site/repo", {"one/SKILL.md": skill_md("one")})
    with site(tmp_path / "site", speaks_git=True) as server:
        server.seen, server.logins = [], []

        class Guarded(server.RequestHandlerClass.func):
            def do_GET(self):
                for process in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        server.seen += process.cmdline()
                server.seen.append(text_in(cache))
                server.logins.append(base64.b64decode(self.headers.get("Authorization", "Basic ")[6:]).decode())
                if server.logins[-1] == server.login:
                    return super().do_GET()
                self.send_response(401)
                self.send_header("WWW-Authenticate", "Basic")
                return self.end_headers()

            do_POST = do_GET

        server.RequestHandlerClass = lambda *arguments: Guarded(*arguments, directory=tmp_path / "site")
        yield server


def text_in(*folders):
    texts = []
    for file in (file for folder in folders for file in folder.rglob("*")):
        with contextlib.suppress(OSError):
            texts += [str(file), file.read_text("latin-1")]
    return "".join(texts)


def source_at(server, login, rest=""):
    return GitSource(f"{server.url.replace('//', f'//{login}@')}/repo{rest}")


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        (f"ann:{TOKEN}", f"ann:{TOKEN}"),
        (TOKEN, f"{TOKEN}:"),
        (f":{TOKEN}", f"git:{TOKEN}"),
        (f"a%40b:{TOKEN}%2F%20'$(x)\\n", f"a@b:{TOKEN}/ '$(x)\\n"),
    ],
)
def test_a_token_is_in_no_process_s_arguments_and_no_file(forge, home, cache, written, sent):
    forge.login = sent
    assert names(source_at(forge, written, f"?token={TOKEN}")) == ["one"]
    assert any("remote-http" in word for word in forge.seen)
    assert TOKEN not in "".join(forge.seen) + text_in(home, cache)


def test_a_name_alone_gets_its_password_from_the_user_s_helper(forge, home):
    saved = [forge.url.replace("//", f"//{login}@") for login in ("bob:other", "ann:hunter2")]
    write(home, {".git-credentials": "\n".join([*saved, ""])})
    forge.login = "ann:hunter2"
    assert names(source_at(forge, "ann")) == ["one"]


def test_the_user_s_askpass_is_asked_and_is_not_shown_a_refused_token(forge, home, monkeypatch):
    write(home, {"ask": '#!/bin/sh\necho "$@" >> "$HOME/asked"; echo hunter2'})
    (home / "ask").chmod(0o755)
    monkeypatch.setenv("GIT_ASKPASS", str(home / "ask"))
    forge.login = "ann:hunter2"
    with pytest.raises(SourceError, match="Authentication failed"):
        names(source_at(forge, TOKEN))
    assert names(source_at(forge, "ann")) == ["one"]
    assert TOKEN not in (home / "asked").read_text()


@pytest.mark.parametrize(("login", "cause"), [(TOKEN, "Authentication failed"), (f"a:{TOKEN}\n", "line break")])
def test_a_login_that_fails_says_why(forge, login, cause):
    forge.login = "another"
    with pytest.raises(SourceError, match=cause) as raised:
        names(source_at(forge, login))
    assert TOKEN not in str(raised.value)


def test_a_redirect_to_another_server_gets_no_token(forge, tmp_path):
    forge.login = f"ann:{TOKEN}"
    with site(tmp_path) as first:
        first.redirects["/repo/info/refs"] = f"{forge.url}/repo/info/refs?service=git-upload-pack"
        with pytest.raises(SourceError):
            names(source_at(first, forge.login))
    assert set(forge.logins) == {""}


def test_a_token_also_fetches_a_part_of_a_repository(forge, home, cache, tmp_path):
    commit(tmp_path / "site/repo", {"other/a.txt": "A"})
    git(tmp_path / "site/repo", "config", "uploadpack.allowFilter", "true")
    forge.login = f"ann:{TOKEN}"
    [skill] = listed(GitSource(f"{forge.url.replace('//', f'//{forge.login}@')}/repo", path="one"))
    assert not (skill.shared_root / "other").exists()
    assert TOKEN not in "".join(forge.seen) + text_in(home, cache)
