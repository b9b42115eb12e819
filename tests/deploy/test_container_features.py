"""What the local sandbox offers, on `ContainerRunner` and through a real toolkit. The image has no Node and no git."""

import os
import urllib.request

import pytest

from langchain_agent_skills import ContainerRunner, DirectorySource, SandboxRunner, SkillError, SkillToolkit
from langchain_agent_skills.runs import processes
from langchain_agent_skills.sandbox import DEFAULT_IMAGE
from tests.cli.conftest import cli  # noqa: F401
from tests.containers import BASE_IMAGE, call
from tests.packages.conftest import index  # noqa: F401
from tests.packages.test_programs import channel  # noqa: F401
from tests.proxy.conftest import api, stack, trusted  # noqa: F401
from tests.proxy.servers import KEY
from tests.support import use, write_skill
from tests.workspace.repositories import git, own_git_settings, repository  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def make(podman, tmp_path):
    """Builds a toolkit whose one skill has these files and this grant."""
    runner = ContainerRunner(BASE_IMAGE, engine=podman)

    def make(files=None, project=None, **grant):
        source = DirectorySource(write_skill(tmp_path / "skills/demo", files=files))
        options = {"workspace_root": tmp_path / "root", "workspace_tools": True, "project": project}
        return SkillToolkit(source.granted("demo", **grant) if grant else source, runner=runner, **options)

    yield make
    processes._end_all()
    processes._processes.clear()
    runner.close()


def printed(reply):
    assert reply.artifact and reply.artifact["exit_code"] == 0, reply.text
    return reply.artifact["stdout"]


def script(toolkit, name):
    return printed(use(toolkit, "run_skill_script", skill_name="demo", script_name=name))


def sh(toolkit, line, **more):
    return printed(use(toolkit, "run_workspace_command", command=line, **more))


@pytest.mark.usefixtures("index")
def test_a_granted_and_an_imported_package_are_installed(make):
    code = "import demo_lib, tabulate\nprint(demo_lib.WORD, tabulate.WORD)"
    assert script(make({"run.py": code}, packages=["demo-lib"]), "run.py") == "installed tabulate 1\n"


def test_what_a_command_installs_is_there_for_the_next(make, index):  # noqa: F811
    index.publish("tabulate", {"tabulate.py": "WORD = 'older'"}, version="0.9")  # an import alone would get 1.0
    toolkit = make()
    sh(toolkit, "pip install tabulate==0.9")
    assert sh(toolkit, "python -c 'import tabulate; print(tabulate.WORD)'") == "older\n"


@pytest.mark.usefixtures("channel")
def test_a_program_is_fetched(make):
    assert script(make({"run.sh": "typst a"}), "run.sh") == "typst ran a\n"


def test_a_script_calls_a_tool_of_the_application(make):
    def shout(word: str) -> str:
        """Return it in capitals."""
        return word.upper()

    files = {
        "run.sh": """call-tool shout '{"word": "shell"}'""",
        "run.py": "import skill_tools\nprint(skill_tools.call('shout', word='python'))",
    }
    toolkit = make(files, tools=[shout])
    assert "SHELL" in script(toolkit, "run.sh")
    assert script(toolkit, "run.py") == "PYTHON\n"


@pytest.mark.usefixtures("own_git_settings")
def test_edits_reach_a_project(make, tmp_path):
    shop = repository(tmp_path / "shop", {"a.txt": "a\n", "src/b.txt": "b\n"})
    assert sh(make(project=shop), "cat src/b.txt && echo more >> a.txt && rm src/b.txt && echo c > c.txt") == "b\n"
    assert (shop / "a.txt").read_text() == "a\nmore\n"
    assert sorted(git(shop, "status", "--porcelain").split()) == ["??", "D", "M", "a.txt", "c.txt", "src/b.txt"]


def test_a_secret_reaches_its_host_over_https_and_not_the_script(make, api, trusted, monkeypatch):  # noqa: F811
    for name in [name for name in os.environ if name.lower().endswith(("_proxy", "_ca_bundle", "_ca_certs"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SSL_CERT_FILE", str(trusted[1]))
    code = (
        "import os, urllib.request as u\n"
        f"request = u.Request('{api.url}', headers={{'Authorization': 'Bearer ' + os.environ['KEY']}})\n"
        "print('real+' in os.environ['KEY'], u.urlopen(request).read().decode())"
    )
    toolkit = make({"run.py": code}, network=[api.entry], secrets={"KEY": KEY})
    assert script(toolkit, "run.py") == 'False {"authorised": true}\n'


def test_a_background_server_is_reached_by_a_command_and_by_the_application(make):
    toolkit = make()
    serve = "echo hello > page.html; python -m http.server 5173"
    started = use(toolkit, "run_workspace_command", command=serve, background=True)
    assert started.artifact["running"], started.text
    get = "import urllib.request as u; print(u.urlopen('http://localhost:5173/page.html').read())"
    assert sh(toolkit, f'python -c "{get}"') == "b'hello\\n'\n"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with toolkit.forward_port("t", 5173) as url, direct.open(f"{url}/page.html", timeout=30) as reply:
        assert reply.read() == b"hello\n"
    stopped = use(toolkit, "manage_process", process_id=started.artifact["process_id"], action="stop")
    assert "GET /page.html" in stopped.text
    with pytest.raises(SkillError, match="no background process"), toolkit.forward_port("t", 5173):
        pass


@pytest.mark.usefixtures("in_tmp_path")
def test_doctor_and_demo_turn_to_containers_where_no_sandbox_works(cli, podman, monkeypatch, request):  # noqa: F811
    call(podman, "tag", BASE_IMAGE, DEFAULT_IMAGE)
    request.addfinalizer(lambda: call(podman, "untag", DEFAULT_IMAGE, DEFAULT_IMAGE))
    monkeypatch.setenv("LANGCHAIN_AGENT_SKILLS_ENGINE", podman)
    runner, foreign = ContainerRunner(), SandboxRunner(backend="seatbelt")
    request.addfinalizer(runner.close)
    for name in ("doctor", "demo"):
        monkeypatch.setattr(f"langchain_agent_skills.cli.{name}.ContainerRunner", lambda: runner)
        monkeypatch.setattr(f"langchain_agent_skills.cli.{name}.SandboxRunner", lambda: foreign)
    doctor, demo = cli("doctor"), cli("demo")
    assert (doctor.code, "Sandbox: containers" in doctor.out, "A real run worked" in doctor.out) == (0, True, True)
    assert (demo.code, demo.out.count("= 42.1647")) == (0, 2), demo.out
