"""Real clients in the real sandbox, on each backend."""

import asyncio
import base64
import io
import json
import logging
import shutil
import socket
import subprocess
import sysconfig
import tarfile

import pytest
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langgraph.checkpoint.memory import InMemorySaver

from langchain_agent_skills import DirectorySource, SkillError, SkillToolkit, SubprocessRunner
from langchain_agent_skills.runners.translation import policy_of
from langchain_agent_skills.sandbox import Limits
from langchain_agent_skills.skill import RunResult
from langchain_agent_skills.skill.grant import make_grant
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.proxy.servers import KEY, Server
from tests.sandbox.conftest import eventually, make_runner
from tests.support import answers, run, use, write_skill

pytestmark = pytest.mark.containment
PYTHON = """
import os, sys, urllib.request, httpx, requests
url, headers = sys.argv[1], {"Authorization": "Bearer " + os.environ.get("KEY", "none")}
print(urllib.request.urlopen(urllib.request.Request(url, headers=headers)).read().decode())
print(requests.get(url, headers=headers).text)
print(httpx.get(url, headers=headers).text)
"""
NODE = """
const [url, headers] = [process.argv[2], { Authorization: `Bearer ${process.env.KEY}` }];
console.log(await (await fetch(url, { headers })).text());
const { get } = await import(url.split(":")[0]);
get(url, { headers }, (reply) => reply.on("data", (data) => console.log(`${data}`)));
"""
CURL = 'curl -sS -H "Authorization: Bearer $KEY"'


def needs(program):
    return pytest.mark.skipif(shutil.which(program) is None, reason=f"needs {program}")


def grant_for(*servers, key=KEY):
    hosts = [entry for server in servers for entry in (f"api.test:{server.port}", server.entry)]
    return make_grant("demo", network=hosts, secrets=key and {"KEY": key})


def by_name(server):
    return server.url.replace("127.0.0.1", "api.test")


@needs("node")
@needs("curl")
@pytest.mark.parametrize("way", ["secret", "tunnel", "plain http to an address"])
async def test_python_node_and_curl_work_unmodified(sandbox, bench, api, plain, way):
    url = plain.url if way == "plain http to an address" else by_name(api)
    bench.file("clients.py", PYTHON), bench.file("clients.mjs", NODE)
    packages = sysconfig.get_path("purelib")
    grant = grant_for(api, plain, key=None if way == "tunnel" else KEY) | make_grant("demo", read=packages)
    command = f'PYTHONPATH="{packages}" python "$SKILL_DIR/clients.py" {url}; node "$SKILL_DIR/clients.mjs" {url}'
    result = await sandbox(bench.command(f"{command}; {CURL} {url}", grant=grant))
    assert result.stdout.splitlines() == [json.dumps({"authorised": way != "tunnel"})] * 6, result.stderr
    assert (result.stderr, result.refused_hosts) == ("", ())


@needs("git")
async def test_git_clones_with_a_token(sandbox, bench, api, tmp_path):
    (origin := tmp_path / "origin").mkdir()
    (origin / "hello.txt").write_text("hello\n")
    for args in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=T", "-c", "user.email=t@example.com", "commit", "-m", "Add"],
    ):
        subprocess.run(["git", *args], cwd=origin, check=True, capture_output=True)

    def upload_pack(handler):
        if handler.headers["Authorization"] != "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode():
            return handler.reply(status=401, headers={"WWW-Authenticate": 'Basic realm="git"'})
        is_first = handler.command == "GET"
        command = ["git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * is_first, origin]
        output = subprocess.run(command, input=handler.seen.body, capture_output=True, check=True).stdout
        kind = f"application/x-git-upload-pack-{'advertisement' if is_first else 'result'}"
        return handler.stream([b"001e# service=git-upload-pack\n0000" * is_first + output], {"Content-Type": kind})

    api.routes["/r.git/info/refs"] = api.routes["/r.git/git-upload-pack"] = upload_pack
    command = f"git clone -q https://me:$KEY@api.test:{api.port}/r.git && cat r/hello.txt"
    result = await sandbox(bench.command(command, grant=grant_for(api)))
    assert result.stdout == "hello\n", result.stderr
    assert "standin" in (bench.workspace / "r/.git/config").read_text()


@needs("npm")
@pytest.mark.slow
async def test_npm_installs_with_a_token(sandbox, bench, api):
    manifest, archive = {"name": "ours", "version": "1.0.0"}, io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        member, content = tarfile.TarInfo("package/package.json"), json.dumps(manifest).encode()
        member.size = len(content)
        tar.addfile(member, io.BytesIO(content))
    version = manifest | {"dist": {"tarball": f"{by_name(api)}/ours.tgz"}}
    listing = {"name": "ours", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    api.routes["/ours"] = lambda h: h.reply(json.dumps(listing).encode())
    api.routes["/ours.tgz"] = lambda h: h.reply(archive.getvalue())
    options = f"--registry {by_name(api)} --//api.test:{api.port}/:_authToken=$KEY --no-audit --no-update-notifier"
    result = await sandbox(bench.command(f"echo {{}} > package.json; npm install ours {options}", grant=grant_for(api)))
    assert (bench.workspace / "node_modules/ours/package.json").exists(), result.stderr
    assert {seen.headers["Authorization"] for seen in api.seen} == {f"Bearer {KEY}"}


@needs("curl")
async def test_no_attempt_reaches_another_server(sandbox, bench, api, other, dns, stack):
    rebound = stack.enter_context(Server(address=("127.0.0.2", api.port)))
    dns["cdn.api.test"] = ["127.0.0.2"]
    api.routes["/away"] = lambda h: h.reply(status=302, headers={"Location": f"https://other.test:{other.port}/"})
    attempts = {
        "another host": f"{CURL} https://other.test:{api.port}",
        "another port": f"{CURL} {by_name(other)}",
        "a raw address": f"{CURL} {other.url}",
        "round the proxy": f"{CURL} --noproxy '*' {other.url}",
        "round the proxy to a granted port": f"{CURL} --noproxy '*' {api.url}",
        "a changed answer": f"{CURL} https://cdn.api.test:{api.port}",
        "a redirect": f"{CURL} --location-trusted {by_name(api)}/away",
        "a Host header": f"{CURL} -H 'Host: other.test' {by_name(api)}",
        "a TLS name": f"{CURL} -k --connect-to ::api.test: https://other.test:{api.port}",
        "control": f"{CURL} {by_name(api)}/control",
    }
    command = "\n".join(f"{line} -f -o /dev/null && echo '{name}'" for name, line in attempts.items())
    grant = grant_for(api) | make_grant("demo", network=[f"*.api.test:{api.port}"])
    result = await sandbox(bench.command(command, grant=grant))
    assert result.stdout == "control\n", result.stderr
    assert (other.connections, rebound.connections, [seen.path for seen in api.seen]) == (0, 0, ["/away", "/control"])
    refused = {f"other.test:{api.port}", f"api.test:{other.port}", other.entry, f"other.test:{other.port}"}
    assert set(result.refused_hosts) == refused | {f"cdn.api.test:{api.port}"}


@needs("curl")
@pytest.mark.parametrize("rights", [{"network": ["other.test"]}, {"network": True}, {}], ids=["hosts", "all", "none"])
async def test_another_runs_proxy_and_stand_in_are_out_of_reach(sandbox, bench, api, tmp_path, rights):
    told, done = bench.workspace / "told", bench.workspace / "done"
    command = "echo $HTTPS_PROXY $KEY $SSL_CERT_FILE > t; mv t told; until [ -e done ]; do sleep 0.05; done"
    command += f"; {CURL} {api.url}"
    first = asyncio.ensure_future(sandbox(bench.command(command, grant=grant_for(api))))
    try:
        await eventually(told.exists)
        address, stand_in, bundle = told.read_text().split()
        socket_path = bundle.replace("authorities.pem", "proxy.sock")
        request = f"curl -sSk --noproxy '' -H 'Authorization: Bearer {stand_in}'"
        command = f"{request} --unix-socket {socket_path} http://api.test/ && echo open"
        if rights.get("network") is True:  # it has the host's loopback, where that port must be free
            with socket.socket() as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(("127.0.0.1", int(address.rpartition(":")[2])))
        else:
            command += f"; {request} -x {address} {api.url}"
        (workspace := tmp_path / "second").mkdir()
        second = await sandbox(bench.script(command, "x.sh", workspace=workspace, grant=make_grant("demo", **rights)))
        assert (second.stdout, api.connections) == ("", 0)
    finally:
        done.touch()
        assert (await first).stdout == '{"authorised": true}'


@needs("curl")
@pytest.mark.parametrize("grants_loopback", [True, False])
async def test_a_run_reaches_the_server_that_it_started(sandbox, bench, api, grants_loopback):
    code = """
        import http.server, subprocess, threading, urllib.request
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("127.0.0.1", "localhost"):
            url = f"http://{name}:{server.server_port}/page.txt"
            print(urllib.request.urlopen(url).read().decode(), end="")
            subprocess.run(["curl", "-sS", "--proxytunnel", url])
    """
    (bench.workspace / "page.txt").write_text("mine ")
    grant = grant_for(api) if grants_loopback else make_grant("demo", network=["api.test"])
    result = await sandbox(bench.script(code, grant=grant))
    assert (result.stdout, result.refused_hosts) == ("mine " * 4, ()), result.stderr


@needs("curl")
def test_each_tenants_key_reaches_the_server_and_nothing_that_is_kept(api, tmp_path, make_agent, caplog):
    api.routes["/echo"] = lambda h: h.reply(str(h.seen).encode())
    script = (
        f"{CURL} -v {by_name(api)}/echo 2>&1 | tee log.txt; env | tee env.txt | base64 -w0 > dump.txt; echo $KEY | rev"
    )
    write_skill(tmp_path / "skills/demo", files={"scripts/call.sh": script})
    source = DirectorySource(tmp_path / "skills").granted(
        "demo",
        network=[f"api.test:{api.port}", api.entry],
        secrets=lambda runtime: {"KEY": f"{runtime.context['org']}-9f8e7d6c"},
    )
    toolkit = SkillToolkit(
        source, runner=make_runner("landlock"), workspace_tools=True, workspace_root=tmp_path / "work"
    )
    command = tool_call(
        "run_workspace_command", skill_name="demo", command=f"{CURL} {api.url}; curl -sS https://other.test"
    )
    model = ScriptedModel([run("demo", "call.sh"), command, "Done."] * 2)
    agent, traces = make_agent(model, toolkit, checkpointer=InMemorySaver()), RunCollectorCallbackHandler()
    agent.graph = agent.graph.with_config(callbacks=[traces])
    caplog.set_level(logging.DEBUG)
    results = [agent.ask(thread=org, context={"org": org}) for org in ("acme", "zeta")]

    assert [seen.headers["Authorization"][7:] for seen in api.seen] == ["acme-9f8e7d6c"] * 2 + ["zeta-9f8e7d6c"] * 2
    assert "Bearer standin" in answers(results[0])[0]
    assert "other.test" in answers(results[0])[1]
    assert "other.test" in str(results[0]["messages"][-2].artifact["refused_hosts"])
    files = [path.read_bytes() for path in (tmp_path / "work").rglob("*") if path.is_file()]
    dumps = [base64.b64decode(path.read_bytes()) for path in (tmp_path / "work").rglob("dump.txt")]
    kept = [results, list(agent.graph.checkpointer.list(None)), traces.traced_runs, caplog.text, files, dumps]
    text = repr([*kept, source, toolkit, toolkit.list_skills()])
    assert (len(dumps), "9f8e7d6c" in text, "c6d7e8f9" in text, "[secret]" in text) == (2, False, False, False)


async def test_a_runner_that_cannot_enforce_hosts_refuses_them(bench, api):
    with pytest.raises(SkillError, match="hosts"):
        await SubprocessRunner()(bench.command("touch ran", grant=grant_for(api)))
    assert not (bench.workspace / "ran").exists()


def test_settings_stay_readable_and_credentials_do_not(sandbox, tmp_path):
    script = """echo '{"paid": true, "total": 120250}' $API_KEY $DATABASE_URL $SIGNING"""
    write_skill(tmp_path / "skills/demo", files={"scripts/show.sh": script})
    env = {"VERIFY": "true", "YEAR": "2025", "API_KEY": "hunter2", "DATABASE_URL": "postgres://app:hunter3@db/shop"}
    source = DirectorySource(tmp_path / "skills").granted("demo", env=env, secrets={"SIGNING": "hunter4"})
    toolkit = SkillToolkit(source, runner=sandbox, workspace_root=tmp_path / "work")
    message = use(toolkit, "run_skill_script", skill_name="demo", script_name="show.sh")
    assert '{"paid": true, "total": 120250} [secret] [secret] [secret]' in message.text


def test_a_runs_connections_count_as_its_tenants(tmp_path, make_agent):
    def show_owner(request):
        return RunResult(stdout=f"owner: {policy_of(request, Limits()).owner}")

    write_skill(tmp_path / "skills/demo", files={"scripts/call.sh": "true"})
    toolkit = SkillToolkit(
        tmp_path / "skills",
        runner=show_owner,
        tenant=lambda runtime: runtime.context["org"],
        workspace_root=tmp_path / "work",
    )
    agent = make_agent(ScriptedModel([run("demo", "call.sh"), "Done."]), toolkit)
    assert "owner: acme" in answers(agent.ask(context={"org": "acme"}))[0]
