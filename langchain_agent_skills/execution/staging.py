"""A copy of the workspace for a run that holds a real credential or the whole network.

Programs trust the folder that they start in: Python and Node import from it, shells source from it, and git, npm
and dotenv take their settings from it. The model can write there, so such a run starts in a copy that holds data
files alone. What its arguments name is put in a subfolder that no program would guess.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills.execution.paths import map_values
from langchain_agent_skills.execution.request import RunRequest
from langchain_agent_skills.execution.scratch import scratch_folder
from langchain_agent_skills.skill.files import WORKSPACE_SUFFIX
from langchain_agent_skills.skill.project import is_hidden, is_read_only

_CODE_OR_SETTINGS = re.compile(
    r"\..*|node_modules|__pycache__|venv|bin|HEAD|.*\.(?:dist|egg)-info|(?:gnu)?makefile|[a-z]*rc|env|vars"
    r"|.*\.(?:py[cdiwz]?|pth|egg|whl|so|dll|dylib|exe|node|wasm|[cm]?[jt]sx?|(?:ba|z|k|c|fi)?sh|inc|rb|p[lm]|php|lua|r)"
    r"|.*\.(?:ps[dm]?1|bat|cmd|jar|class|awk|jq|sty|cls|pkl|pickle|env|ini|cfg|cnf|conf|toml|ya?ml|properties|lock)"
    r"|(?:.*[._-])?(?:[jt]s)?(?:conf(?:ig(?:uration)?)?|settings|prefs|preferences|credentials|secrets)(?:[._-].*)?"
    r"|(?:package(?:-lock)?|npm-shrinkwrap|deno|composer|index)\.jsonc?|requirements.*\.txt",
    re.IGNORECASE | re.DOTALL,
)
_Stamp = tuple[int, int, int]


class Stage:
    """The staged copy for one run. Its methods block.

    Attributes:
        request: The request to run instead, once `open` has returned.
        withheld: The names in the workspace that the run does not get.
    """

    def __init__(self, request: RunRequest) -> None:
        self.request = self._original = request
        self.withheld: list[str] = []
        self._named = f"named-{uuid.uuid4().hex[:12]}"
        self._placed: dict[str, _Stamp] = {}
        self._cleanup = ExitStack()

    def open(self) -> None:
        """Make the copy."""
        request, workspace = self._original, self._original.workspace
        parent = None if request.is_project else workspace.parent / f".staging{WORKSPACE_SUFFIX}"
        if parent:  # on the workspace's own file system, so that files can be linked
            parent.mkdir(mode=0o700, exist_ok=True)
        self._folder = self._cleanup.enter_context(scratch_folder(parent)) / workspace.name
        self._folder.mkdir()
        self._place("", "", only_data=True)
        self.request = replace(
            request,
            workspace=self._folder,
            cwd=request.cwd and Path(self._staged(str(request.cwd))),
            args=map_values(request.args, lambda word, _: self._staged_argument(word)),
            variables={name: self._staged(value) for name, value in request.variables.items()},
            shared=tuple(folder for folder in request.shared if not _is_editable(folder, request)),
            hidden=(*request.hidden, workspace if request.is_project else workspace.parent),
            is_project=False,
        )

    def close(self) -> None:
        """Carry the run's changes over to the workspace, and remove the copy."""
        with self._cleanup:
            if self.request is self._original:
                return
            now = {name: _stamp(entry) for name, entry in _walk(self._folder) if entry.is_file(follow_symlinks=False)}
            for name in self._placed.keys() - now.keys():
                if target := self._target(name):
                    target.unlink(missing_ok=True)
            for name, stamp in now.items():
                if stamp != self._placed.get(name):
                    self._bring_back(name)

    def unstaged(self, text: str) -> str:
        """Rewrite the copy's paths in a run's output as the workspace's."""
        return text.replace(f"{self._named}/", "").replace(str(self._folder), str(self._original.workspace))

    def _staged(self, word: str) -> str:
        workspace = str(self._original.workspace)
        return str(self._folder) + word.removeprefix(workspace) if f"{word}/".startswith(f"{workspace}/") else word

    def _staged_argument(self, word: str) -> str:
        workspace = self._original.workspace
        path = Path(os.path.normpath((self._original.cwd or workspace) / word))
        if not word or not path.is_relative_to(workspace):
            return word
        name = path.relative_to(workspace).as_posix()
        overlaps = (other for other in self.withheld if _is_within(other, name) or _is_within(name, other))
        if next(overlaps, None) is None or not os.path.exists(path) or self._is_secret(name):
            return self._staged(word)
        self._place("" if name == "." else name, f"{self._named}/", only_data=False)
        self.withheld = [other for other in self.withheld if not _is_within(other, name)]
        return str(self._folder / self._named / name)

    def _place(self, start: str, prefix: str, *, only_data: bool) -> None:
        """Put the workspace's file or folder `start` in the copy, below `prefix`."""
        workspace, pending = self._original.workspace.resolve(), [start]
        while pending:
            name = pending.pop()
            source, target = workspace / name, self._folder / (prefix + name)
            if self._is_secret(name) or not Path(os.path.realpath(source)).is_relative_to(workspace):
                continue
            is_code = _CODE_OR_SETTINGS.fullmatch(source.name) or _CODE_OR_SETTINGS.fullmatch(source.resolve().name)
            if only_data and name and is_code:
                self.withheld.append(name)
                continue
            with suppress(OSError):  # what cannot be read here, the run could not have read either
                target.parent.mkdir(parents=True, exist_ok=True)
                if source.is_file() and not self._is_secret(source.resolve().relative_to(workspace).as_posix()):
                    _link_or_copy(source.resolve(), target)
                    self._placed[prefix + name] = _stamp(target)
                elif source.is_dir() and not source.is_symlink():
                    target.mkdir(exist_ok=True)
                    pending += [f"{name}/{inner}".lstrip("/") for inner in os.listdir(source)]

    def _is_secret(self, name: str) -> bool:
        return self._original.is_project and is_hidden(name)

    def _target(self, staged_name: str) -> Path | None:
        """Return where a file of the copy belongs, or None if the run could not have written there."""
        name = staged_name.removeprefix(f"{self._named}/")
        target = self._original.workspace.resolve() / name
        is_guarded = self._original.is_project and (is_hidden(name) or is_read_only(name))
        return None if is_guarded or os.path.realpath(target.parent) != str(target.parent) else target

    def _bring_back(self, name: str) -> None:
        source, target = self._folder / name, self._target(name)
        if target is None or (os.path.isfile(target) and os.path.samefile(source, target)):
            return  # an edit in place has gone through the link
        target.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(target) and name not in self._placed:
            # The run never saw this file, so it may have meant to add to it.
            target.replace(target.with_name(f"{target.name}.before-{uuid.uuid4().hex[:6]}"))
        draft = target.with_name(f".{uuid.uuid4().hex}.part")
        _link_or_copy(source, draft)
        draft.replace(target)


def _is_editable(folder: Path, request: RunRequest) -> bool:
    """Tell whether shared skill content lies in the project, where the model can change it."""
    real, project = folder.resolve(), request.workspace.resolve()
    return real.is_relative_to(project) and not is_read_only(real.relative_to(project).as_posix())


def _is_within(name: str, folder: str) -> bool:
    return folder == "." or f"{name}/".startswith(f"{folder}/")


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except FileExistsError:
        return
    except OSError:
        shutil.copy2(source, target)


def _stamp(file: "Path | os.DirEntry[str]") -> _Stamp:
    status = file.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _walk(root: Path) -> Iterator[tuple[str, "os.DirEntry[str]"]]:
    pending = [""]
    while pending:
        prefix = pending.pop()
        with suppress(OSError):
            os.chmod(root / prefix, 0o700)
            for entry in list(os.scandir(root / prefix)):
                yield prefix + entry.name, entry
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{prefix}{entry.name}/")
