"""Random writes, runs, forks, kills and uploads give the files that a plain dictionary says."""

import multiprocessing
import os
import random
import signal
import stat

import pytest

from langchain_agent_skills.testing import ScriptedModel, tool_call
from tests.support import on
from tests.workspace.support import simple_agent, toolkit_on

NAMES = ["a", "b", "c", "d/e", "d/f"]
TEXTS = ["", "x", "y", "z" * 5000]  # few, so that branches often have the same content
EMPTY = "empty"


class Conversation:
    """An agent, beside the files that it should have: for each name, the text and whether it can be run."""

    def __init__(self, root, seed):
        self.random = random.Random(seed)
        self.durability = ["sync", "async", "exit"][seed % 3]
        self.plan = []
        toolkit = toolkit_on(root)
        self.graph = simple_agent(toolkit, ScriptedModel(lambda _: self.plan.pop() if self.plan else "Done.")).graph
        self.workspace = toolkit.workspace("t")
        self.files = {}
        self.uploads = []
        self.checkpoints = []
        self.start = on("t")
        self.look()

    def turn(self, *calls):
        self.plan[:] = [list(calls)] if calls else []
        self.graph.invoke({"messages": ["Go on."]}, self.start, durability=self.durability)
        self.start = on("t")
        self.checkpoints.append((self.graph.get_state(on("t")).config, dict(self.files), len(self.uploads)))
        if calls:
            assert self.found() == self.files

    def found(self):
        folder, found = self.workspace.path, {}
        for name in self.workspace.files():
            found[name] = (self.workspace.read(name).decode(), bool((folder / name).stat().st_mode & stat.S_IXUSR))
        return found | ({EMPTY: None} if (folder / EMPTY).is_dir() else {})

    def put(self, name, text):
        self.files[name] = (text, self.files.get(name, ("", False))[1])

    def some_write(self):
        name, text = self.random.choice(NAMES), self.random.choice(TEXTS)
        self.put(name, text)
        return tool_call("write_workspace_file", path=name, content=text)

    def some_command(self):
        name = self.random.choice([*NAMES, EMPTY])
        if name in self.files and self.random.random() < 0.4:
            del self.files[name]
            return command(f"rm -r {name}")
        if name == EMPTY:
            self.files[name] = None
            return command(f"mkdir -p {name}")
        can_run = self.random.random() < 0.5
        self.files[name] = (self.files.get(name, ("", False))[0] + "+", can_run)
        return command(f"mkdir -p d; printf + >> {name}; chmod u{'+' if can_run else '-'}x {name}")

    def work(self):
        makers = self.random.choices([self.some_write, self.some_command], k=self.random.randint(1, 2))
        self.turn(*(make() for make in makers))

    def look(self):
        self.turn(tool_call("read_workspace_file", path="."))

    def upload(self):
        name, text = self.random.choice(NAMES), self.random.choice(TEXTS)
        self.workspace.write(name, text)
        self.files[name] = self.found()[name]  # it keeps the mode of the file in place, which may be another branch's
        assert self.files[name][0] == text
        self.uploads.append((name, self.files[name]))

    def fork(self):
        self.start, files, uploads = self.random.choice(self.checkpoints)
        self.files = files | dict(self.uploads[uploads:])
        if self.random.random() < 0.3:
            self.graph.update_state(self.start, {"messages": ["A note."]})
            self.start = on("t")

    def kill(self):
        def die_in_a_run():
            self.turn(command(f"mkdir -p d; printf half > {name}; kill -9 {os.getpid()}"))

        name = self.random.choice(NAMES)
        self.work()  # the child's versions would not reach this process's memory:// store
        child = multiprocessing.get_context("fork").Process(target=die_in_a_run)
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        self.start, files, uploads = self.random.choice([self.checkpoints[-1], self.random.choice(self.checkpoints)])
        self.files = files | dict(self.uploads[uploads:])
        self.look()


def command(line):
    return tool_call("run_workspace_command", command=line)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("seed", range(3))
def test_the_files_are_those_of_the_branch(root, seed):
    talk = Conversation(root, seed)
    steps = [talk.work] * 10 + [talk.fork] * 8 + [talk.upload] * 5 + [talk.turn] * 4 + [talk.look, talk.kill] * 2
    talk.random.shuffle(steps)
    for step in steps:
        step()
    talk.look()
