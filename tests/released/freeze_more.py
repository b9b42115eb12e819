"""Stores what releases from 0.2.0 on also keep: permissions, packages, versions, branches, tenants and lasting homes.

Run it as `freeze.py` is run, after it. The result is a tar file, which keeps the modes, times and links of files.
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import fsspec
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command

from langchain_agent_skills import DirectorySource, Skill, SkillToolkit, StoreSource
from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.packages.conftest import Index, Registry
from tests.released.freeze import APPROVE, SHELLS, build_agent, dump_thread
from tests.support import command, load, on, run, write, write_skill

ARCHIVE = "more.tar.xz"
TENANTS = ("acme", "zeta")


def write_skills(folder):

    scripts = {
        "house.py": "import demo_lib\nprint(demo_lib.WORD)\n",
        "late.py": "import sys\nprint(__import__(sys.argv[1]).WORD)\n",
    }
    write_skill(folder / "rates", description="Looks up rates.", body="Quote the date.", files=scripts)
    note = {"note.sh": 'echo "$1" >> ~/diary.txt; cat ~/diary.txt\n'}
    write_skill(folder / "diary", description="Keeps a diary.", body="Note it down.", files=note)


def make_toolkit(folder, store, **options):
    """Return the application's toolkit. Only a tenant has skills in the store."""
    sources = [DirectorySource(folder / "skills").granted("diary", home=True)]
    if "tenant" in options:
        sources.append(StoreSource(store))
    options = {"workspace_root": folder / "workspaces", **options}
    return SkillToolkit(*sources, permissions="ask", workspace_tools=True, **options)


def ask_for(skill="rates", **wanted):
    return tool_call("request_permission", skill_name=skill, reason="For today's rates.", **wanted)


class Recorder:
    def __init__(self):
        self.saver, self.threads = InMemorySaver(), []

    def play(self, toolkit, thread, steps, decisions=(), shell="middleware", config=None):
        """Play one turn, and return the checkpoint that it ends at."""
        agent = build_agent(shell, ScriptedModel([*steps, "Done."]), toolkit, self.saver)
        agent.invoke({"messages": ["Go."]}, config or on(thread))
        for decision in decisions:
            agent.invoke(decision, on(thread))
        self.threads.append(thread)
        return agent.get_state(on(thread)).config

    def dump(self):
        return {thread: dump_thread(self.saver, on(thread)) for thread in self.threads}


def freeze_permissions(recorder, toolkit):
    request = ask_for(hosts=["rates.example"], packages=["demo-lib"])
    reject = Command(resume={"decisions": [{"type": "reject"}]})
    for shell in SHELLS:
        recorder.play(toolkit, f"{shell}/asking", [load("rates"), [request, run("rates", "house.py")]], shell=shell)
        steps = [request, ask_for(hosts=["ads.example"])]
        recorder.play(toolkit, f"{shell}/answered", steps, [APPROVE, reject], shell)
        # One reply whose first question has its answer, while its second still waits.
        batch = [request, ask_for("diary", hosts=["diary.example"]), run("rates", "house.py")]
        recorder.play(toolkit, f"{shell}/half-answered", [batch], [APPROVE], shell)


def freeze_packages(recorder, toolkit):
    recorder.play(toolkit, "python", [command("pip install tabulate==1.0"), run("rates", "late.py", ["docx"])])
    recorder.play(toolkit, "npm", [command("npm install marked")])


def freeze_branches(recorder, toolkit, thread):
    """Leave "A B" on one branch, and "A C" on the latest."""
    toolkit.workspace(thread).write("in/notes.txt", "Grüße")
    setup = "echo 'echo ran' > go.sh; chmod +x go.sh; ln -s log.txt link; echo home > ~/h.txt"
    steps = [write("log.txt", "A\n"), write("/tmp/t.txt", "tmp\n"), command(setup)]
    first = recorder.play(toolkit, thread, steps)
    second = recorder.play(toolkit, thread, [command("echo B >> log.txt; echo b > only-b.txt")])
    recorder.play(toolkit, thread, [command("echo C >> log.txt")], config=first)
    return {"A": first, "A B": second}


def freeze_tenants(recorder, folder, store):
    for tenant in TENANTS:
        upload = write_skill(folder / tenant / "greet", body=f"Greet {tenant}.", files={"hi.sh": f"echo hi {tenant}"})
        StoreSource(store).put(upload, tenant=tenant)
        toolkit = make_toolkit(folder, store, tenant=tenant)
        toolkit.workspace(f"{tenant}/1", tenant=tenant).write("payroll.csv", tenant)
        steps = [load("greet"), run("diary", "note.sh", [tenant]), ask_for("greet", hosts=["cards.example"])]
        recorder.play(toolkit, f"{tenant}/1", steps, [APPROVE])
    StoreSource(store).put(Skill("logo.v2", "Holds our logo.", resources={"logo.png": b"\x89PNG"}), tenant="acme")


def freeze_all(folder):
    recorder, store = Recorder(), InMemoryStore()
    write_skills(folder / "skills")
    toolkit = make_toolkit(folder, store)
    freeze_permissions(recorder, toolkit)
    freeze_packages(recorder, toolkit)
    freeze_tenants(recorder, folder, store)
    # Under a URL the working copy is in the cache, which is not saved.
    remote = make_toolkit(folder, store, workspace_root="memory://bucket")
    branches = {
        "local": freeze_branches(recorder, toolkit, "local"),
        "remote": freeze_branches(recorder, remote, "remote"),
    }
    fsspec.filesystem("memory").get("/bucket", str(folder / "bucket"), recursive=True)
    items = [[item.namespace, item.key, item.value] for item in store.search((), limit=100)]
    saved = {"folder": str(folder), "threads": recorder.dump(), "branches": branches, "store": items}
    (folder / "saved.json").write_text(json.dumps(saved))


def without_owner(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(target):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with Index(folder / "index").serving() as index, Registry(folder / "registry").serving() as registry:
            for package, module in (("demo_lib", "demo_lib"), ("tabulate", "tabulate"), ("python_docx", "docx")):
                index.publish(package, {f"{module}.py": "WORD = 'installed'"})
            registry.publish("marked", {"index.js": "module.exports = 'marked'"})
            for variable in [each for each in os.environ if each.startswith(("UV_", "PIP_"))]:
                del os.environ[variable]
            os.environ.update(
                LANGCHAIN_AGENT_SKILLS_CACHE=str(folder / "cache"),
                XDG_CONFIG_HOME=str(folder / "config"),
                UV_DEFAULT_INDEX=index.url,
                npm_config_registry=registry.url,
            )
            freeze_all(folder)
        with tarfile.open(target / ARCHIVE, "w:xz") as archive:
            for part in ("saved.json", "skills", "workspaces", "bucket"):
                archive.add(folder / part, part, filter=without_owner)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
