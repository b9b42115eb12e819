import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.runners import SandboxRunner
from langchain_agent_skills.runners.translation import folders_of, policy_of
from langchain_agent_skills.sandbox import Limits, Machine, policy, seatbelt, system
from langchain_agent_skills.sandbox.linux import bubblewrap
from langchain_agent_skills.sandbox.proxy.certificates import Authority
from langchain_agent_skills.skill.grant import Grant

from .conftest import SANDBOXES, make_runner

pytestmark = pytest.mark.containment


@pytest.mark.skipif(sys.platform != "linux", reason="these backends need Linux")
@pytest.mark.parametrize("name", SANDBOXES)
def test_backend_works_wherever_the_machine_offers_it(name):
    """The other tests skip a backend that fails its proof, which must not hide a fault of ours."""
    checks = {
        "bubblewrap": ["env", "bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"],
        "landlock": [sys.executable, "-c", "import ctypes; assert ctypes.CDLL(None).syscall(444, None, 0, 1) > 0"],
    }
    if subprocess.run(checks[name], capture_output=True).returncode:
        pytest.skip(f"this machine offers no {name}")
    report = SandboxRunner(backend=name).report()
    assert report.backend == name, report.passed_over


async def test_backend_that_confines_nothing_is_refused(bench, monkeypatch):
    monkeypatch.setattr(bubblewrap.Bubblewrap, "confine", lambda _, launch, rules: launch)
    with pytest.raises(SkillError, match=r"outside the sandbox could be read.*runner=SubprocessRunner\(\).*gVisor"):
        await SandboxRunner(backend="bubblewrap")(bench.command("touch ran"))
    assert not list(bench.workspace.iterdir())


def test_bubblewrap_that_cannot_start_is_passed_over(bench, monkeypatch):
    make_runner("landlock")
    broken = bench.file("bwrap", "#!/bin/sh\necho 'No permissions to create new namespace' >&2; exit 1")
    broken.chmod(0o755)
    monkeypatch.setattr(bubblewrap, "_program", lambda: str(broken))
    report = SandboxRunner().report()
    assert (report.backend, report.passed_over) == (
        "landlock",
        {"bubblewrap": "No permissions to create new namespace"},
    )
    assert os.path.abspath(sys.executable) in report.interpreters["python"]


def test_wrong_options_are_named():
    with pytest.raises(ConfigurationError, match="landlock"):
        SandboxRunner(backend="docker")
    with pytest.raises(ConfigurationError, match="max_memory_mb"):
        SandboxRunner(max_memory_mb=0)


@pytest.mark.parametrize("name", SANDBOXES)
async def test_memory_and_file_size_are_limited(name, bench):
    runner = make_runner(name, max_memory_mb=100, max_file_mb=1)
    together = "import os, time\nos.fork(); os.fork()\nkept = os.urandom(1000) * 50_000\ntime.sleep(60)"
    assert "MemoryError" in (await runner(bench.script("bytearray(200 * 2**20)"))).stderr
    assert "100 MB" in (await runner(bench.script(together))).hint
    assert "too large" in (await runner(bench.script("open('big', 'wb').write(bytes(2**21))"))).stderr
    assert (bench.workspace / "big").stat().st_size == 2**20


async def test_granted_file_is_read_only(sandbox, bench, tmp_path):
    (data := tmp_path / "data.csv").write_text("rows")
    code = f"print(open({str(data)!r}).read()); open({str(data)!r}, 'a')"
    assert (await sandbox(bench.script(code))).stdout == ""
    result = await sandbox(bench.script(code, grant=Grant(read=(data,))))
    assert (result.stdout, result.exit_code) == ("rows\n", 1)


async def test_run_that_may_read_everything_keeps_its_own_processes(sandbox, bench):
    command = f"test -d /var/log && test ! -e /proc/{os.getpid()}/cmdline"
    result = await sandbox(bench.command(command, grant=Grant(read=(Path("/"),))))
    assert (result.exit_code, result.notes) == (0, ())


async def test_granted_network_brings_the_hosts_certificates(sandbox, bench, tmp_path, monkeypatch):
    (bundle := tmp_path / "company.pem").write_bytes(Authority().pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
    request = bench.script('cat "$SSL_CERT_FILE"', "run.sh", grant=Grant(network=True))
    assert bundle.read_text() in (await sandbox(request)).stdout  # beside that of the packages' gateway


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
async def test_multiprocessing(sandbox, bench, method):
    code = f"""
        import multiprocessing
        if __name__ == "__main__":
            context = multiprocessing.get_context("{method}")
            with context.Pool(1) as pool, context.Manager() as manager:
                print(manager.list(pool.map(abs, [-1, -2])))
    """
    result = await sandbox(bench.script(code))
    assert (result.stdout, result.stderr) == ("[1, 2]\n", "")


async def test_shared_memory_is_private_to_a_run(sandbox, bench):
    name = f"skill-test-{os.getpid()}"
    code = f"import _posixshmem, os; _posixshmem.shm_open('/{name}', os.O_CREAT | os.O_EXCL | os.O_RDWR)"
    assert [(await sandbox(bench.script(code))).exit_code for _ in range(2)] == [0, 0]
    assert not os.path.exists(f"/dev/shm/{name}")


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("node", "node -e \"console.log(require('child_process').execSync('echo done').toString())\""),
        ("tar", "echo 'echo done' > a; chmod +x a; tar cf t a; rm a; tar xpf t; touch a; cp -p a b; ./b"),
        ("chromium", "chromium --version >&2 && echo done"),
        ("java", "java -version && echo done"),
        ("soffice", "echo done > a.txt; soffice --headless --convert-to pdf a.txt >&2; pdftotext a.pdf -"),
    ],
)
@pytest.mark.may_skip
@pytest.mark.slow
async def test_system_programs(sandbox, bench, program, command):
    needed = [program, "pdftotext"] if program == "soffice" else [program]
    if not all(shutil.which(name, path="/usr/bin:/bin") for name in needed):
        pytest.skip(f"needs {' and '.join(needed)}")
    result = await sandbox(bench.command(command))
    assert result.stdout.strip() == "done", result


async def test_application_among_the_systems_files_is_hidden(sandbox, bench, tmp_path, monkeypatch):
    (app := tmp_path / "usr/share/app").mkdir(parents=True)
    for file in (app / "settings", app.parent / "font"):
        file.write_text(file.name)
    programs = system.programs(False) | system.resolved([tmp_path / "usr"])
    monkeypatch.setattr(system, "programs", lambda *_: programs)
    monkeypatch.chdir(app)
    result = await sandbox(bench.command(f"cat {app}/settings {app.parent}/font; ls {app}"))
    assert result.stdout == "font"


async def test_keys_among_the_systems_settings_are_hidden(sandbox, bench, tmp_path, monkeypatch):
    (certs := tmp_path / "etc/certs").mkdir(parents=True)
    for name, mode in (("certs/ca.pem", 0o644), ("certs/site.key", 0o644), ("certs/own", 0o600), ("shop.ini", 0o644)):
        (certs.parent / name).write_text(name)
        (certs.parent / name).chmod(mode)
    programs = system.programs(False) | system.resolved([certs])
    monkeypatch.setattr(system, "programs", lambda *_: programs)
    monkeypatch.setattr(system, "_SETTINGS", str(certs.parent))
    monkeypatch.setattr(system, "private_settings", system.private_settings.__wrapped__)
    assert (await sandbox(bench.command(f"cat {certs}/* {certs}/../shop.ini"))).stdout == "certs/ca.pem"


@pytest.mark.parametrize("name", SANDBOXES)
async def test_hosts_packages_are_seen_only_when_the_application_says_so(name, bench):
    request = bench.command("python -c 'import pytest'")
    default, opened = make_runner(name), make_runner(name, host_packages=True)
    assert "No module named 'pytest'" in (await default(request)).stderr
    assert (await opened(request)).exit_code == 0
    assert (default.capabilities.has_module("pytest"), opened.capabilities.has_module("pytest")) == (False, True)


async def test_nodes_tools_in_a_prefix_of_the_users_can_be_run(sandbox, bench, tmp_path, monkeypatch):
    (tool := tmp_path / "prefix/lib/node_modules/tool/cli").parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\necho ran")
    tool.chmod(0o755)
    (commands := tmp_path / "prefix/bin").mkdir()
    (commands / "own-tool").symlink_to("../lib/node_modules/tool/cli")
    (commands / "private").write_text("canary")
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
    monkeypatch.setattr(system, "programs", system.programs.__wrapped__)
    assert (await sandbox(bench.command(f"own-tool; cat {commands}/private"))).stdout == "ran\n"


def test_search_for_secrets_reads_only_folders_that_changed(tmp_path, monkeypatch):
    (deep := tmp_path / "a/b").mkdir(parents=True)
    survey = importlib.import_module("langchain_agent_skills.sandbox.survey")  # its function has the same name
    monkeypatch.setattr(survey, "_SETTLED_NANOSECONDS", 0)
    assert survey.survey(str(tmp_path)).secrets == []
    before, reads = deep.stat(), survey._read.cache_info().misses
    (deep / ".env").touch()
    while deep.stat().st_ctime_ns == before.st_ctime_ns:
        os.utime(deep)
    os.utime(deep, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert survey.survey(str(tmp_path)).secrets == [str(deep / ".env")]
    assert survey._read.cache_info().misses == reads + 1


async def test_editable_install_does_not_expose_the_checkout(sandbox, bench):
    assert (await sandbox(bench.command(f"cat {__file__}"))).exit_code == 1


async def test_skill_that_is_the_workspace_root_is_refused(sandbox, bench):
    with pytest.raises(SkillError, match="workspace_root="):
        await sandbox(bench.command("ls", skill_dir=bench.workspace.parent))


def seatbelt_profile(bench, tmp_path, proxy=None, **fields):
    (scratch := tmp_path / 'a"b').mkdir(exist_ok=True)
    request = bench.command("ls", **fields)
    machine = Machine(
        interpreters={}, search_path=[], scratch=str(scratch), home=str(scratch), tmp=str(scratch), variables={}
    )
    made = policy.rules_for(policy_of(request, Limits()), folders_of(request), machine, proxy=proxy, proxy_port=4321)
    return seatbelt.profile(made)


def test_seatbelt_profile_orders_rules_from_folder_to_contents(bench, tmp_path):
    (workspace := bench.skill / "spaces/one").mkdir(parents=True)
    lines = seatbelt_profile(bench, tmp_path, workspace=workspace).splitlines()
    own = [line.split()[0] + line.rpartition("my skill")[2] for line in lines if "my skill" in line and "read*" in line]
    assert own == ['(allow"))', '(deny/spaces"))', '(allow/spaces/one"))']
    assert any('a\\"b' in line for line in lines)
    assert not any("(remote " in line for line in lines)


def test_seatbelt_profile_opens_only_the_proxys_port(bench, tmp_path):
    proxy = SimpleNamespace(readable=(), socket_path=tmp_path / "proxy.sock")
    lines = seatbelt_profile(bench, tmp_path, proxy).splitlines()
    assert [line for line in lines if "(remote " in line] == ['(allow network-outbound (remote tcp "localhost:4321"))']
