"""The copy for a run that holds a real credential or the whole network.

Programs trust the folder that they start in: Python and Node import from it, shells source from it, and git, npm
and dotenv take their settings from it. The model can write there, so such a run starts in a copy that holds data
files alone. What its arguments name is put in a subfolder that no program would guess.

So that folders stay whole, one hidden placeholder in each stands for all that is withheld from it. Wherever the run
moves or copies a placeholder, the real files go once the run has ended. It is a link to an empty folder, which scripts
that walk a folder pass over.

On the way back, the run's keys are taken out of what it wrote there and in its `/tmp`, which the model can read.
"""

import os
import posixpath
import re
import stat
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from langchain_agent_skills import sandbox
from langchain_agent_skills._util import is_read_only, is_secret
from langchain_agent_skills.errors import SkillError
from langchain_agent_skills.skill import RunRequest, map_values
from langchain_agent_skills.workspace.gate import databases, keys
from langchain_agent_skills.workspace.gate.held import HeldChanges
from langchain_agent_skills.workspace.gate.passage import Held, Reason, Rule, pass_gate, put
from langchain_agent_skills.workspace.gate.private_copy import FileChange, PrivateCopy, parents_of
from langchain_agent_skills.workspace.tree import EMPTY_FOLDER, Status, Tree, differing

# A shell sources, and Node requires, a file of any name. So data is what is listed, and code is all the rest.
_DATA = """
    txt text md markdown rst adoc log out dat data bin csv tsv psv json jsonl ndjson geojson xml html htm css
    pdf rtf doc docx dotx odt xls xlsx xlsm ods ppt pptx potx odp epub eml msg mbox ics vcf bib ris srt vtt har
    png jpg jpeg gif webp bmp tif tiff heic avif ico svg psd eps ttf otf woff woff2 diff patch
    mp3 wav flac ogg opus m4a aac mid mp4 mov mkv webm avi zip tar gz tgz bz2 xz zst 7z
    db sqlite sqlite3 db3 duckdb parquet arrow feather avro orc npy npz h5 hdf5 nc mat sav dta
    gpx kml kmz shp shx dbf prj stl obj glb gltf dxf dcm nii fa fasta fastq bam bed gff gtf pdb cif sdf mol
"""
_DATA_SUFFIXES = {f".{suffix}" for suffix in _DATA.split()}
_SETTINGS = re.compile(
    r"\..*|node_modules|__pycache__|venv|.*\.(?:dist|egg)-info"
    r"|(?:.*[._-])?(?:[jt]s)?(?:conf(?:ig(?:uration)?)?|settings|prefs|preferences|credentials|secrets)(?:[._-].*)?"
    r"|(?:package(?:-lock)?|npm-shrinkwrap|deno|composer|index|options)\.json|(?:env|vars)\..*"
    r"|(?:requirements|constraints).*\.txt|cmakelists\.txt|pom\.xml",
    re.IGNORECASE | re.DOTALL,
)
_PYTHON_MODULES = (".py", ".pyc", ".pyd", ".so")
_CHARACTERS_READ = 200_000


@dataclass(eq=False)
class _Part:
    """One copy, of the working folder or of the model's `/tmp` or `~`."""

    copy: PrivateCopy
    known_as: str
    """The model's name for the folder that it is a copy of."""
    found: Mapping[str, Status]
    wanted: dict[str, Status] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)

    def below(self, name: str) -> dict[str, Status]:
        return {other: status for other, status in self.found.items() if _is_within(other, name)}

    def want(self, start: str, leaves_out: Callable[[str, bool], bool]) -> None:
        """Add what lies below `start`. `leaves_out` is asked about each name, and told whether it is a folder."""
        for name, status in self.below(start).items():
            folders = [folder for folder in parents_of(name) if not _is_within(start, folder)]
            refused = [folder for folder in folders if leaves_out(folder, True)]
            if refused:
                self.left_out.add(refused[-1])
            elif name != start and leaves_out(name, status == EMPTY_FOLDER):
                self.left_out.add(name)
            elif not status.target:
                self.wanted[name] = status
            else:
                with suppress(SkillError):  # a link out is not given
                    real = self.copy.origin.resolve(name)
                    if name != start and leaves_out(real, self.copy.origin.status(real) == EMPTY_FOLDER):
                        self.left_out.add(name)
                    else:
                        self.wanted[name] = status
                        self.wanted |= {real: self.found[real]} if real in self.found else {}

    def withheld(self) -> set[str]:
        present = {folder for name in self.wanted for folder in parents_of(name)} | self.wanted.keys()
        return {name for name in self.left_out - present if not databases.is_side_file(self.copy.origin, name)}


@dataclass
class _Placeholder:
    """What is withheld from one folder."""

    part: _Part
    folder: str
    names: list[str]


class PrivilegedCopy:
    """The copy for one such run. Its methods block.

    Args:
        request: The run, in the folder where the model's commands work.
        commands_folders: The real folders that the model knows as `/tmp` and `~`. The run has others by those names.
        parent: Where to make the copy.

    Attributes:
        request: The request to run instead, once `open` has returned.
        withheld: The names in the workspace that the run does not get.
        set_aside: The new name of each file that the run replaced without having seen it.
    """

    def __init__(self, request: RunRequest, commands_folders: Mapping[str, Path], parent: Path) -> None:
        self.request = self._original = request
        self.withheld: list[str] = []
        self.set_aside: list[str] = []
        self._commands_folders = commands_folders
        self._parent = parent
        self._real = Path(os.path.realpath(request.workspace))
        self._named: dict[str, _Part] = {}
        self._placeholders: dict[str, _Placeholder] = {}
        self._empty_folder = _hidden_name()
        self._keys = request.grant.masked_values
        self._tmp_before: dict[str, Status] = {}
        self._cleanup = ExitStack()

    def open(self) -> None:
        """Make the copy."""
        request = self._original
        if self._keys and request.tmp:
            self._tmp_before = Tree(request.tmp).scan()
        self._parent.mkdir(mode=0o700, exist_ok=True)
        folder = self._cleanup.enter_context(sandbox.scratch_folder(self._parent)) / (self._real.name or "workspace")
        self._data = self._new_part(self._real, folder, str(request.workspace))
        self._data.want(".", _is_no_data)
        self.withheld = sorted(self._data.withheld())
        cwd = request.cwd and Path(self._staged(str(request.cwd)))
        start = cwd.relative_to(folder).as_posix() if cwd and cwd.is_relative_to(folder) else "."
        if start != ".":
            self._data.want(start, _is_no_data)
            self._data.copy.tree.make_folder(start)
        args = map_values(request.args, lambda word, _: self._staged_argument(word))
        for part in self._parts():
            self._fill(part, start)
        given = {name for part in self._named.values() for name in part.wanted}
        given |= {folder for name in given for folder in parents_of(name)}
        withheld = {name for part in self._parts() for name in part.withheld()}
        self.withheld = sorted(withheld - given)
        variables = {name: self._staged(value) for name, value in request.variables.items()}
        if any(name.lower().endswith(_PYTHON_MODULES) for name in given):
            variables["PYTHONSAFEPATH"] = "1"  # the script may go to where its argument is, and start Python there
        self.request = replace(
            request,
            workspace=folder,
            cwd=cwd,
            args=args,
            variables=variables,
            shared=tuple(shared for shared in request.shared if not _is_editable(shared, self._real)),
            hidden=(*request.hidden, request.workspace),
        )

    def bring_back(self, held_in: Callable[[str], HeldChanges]) -> dict[tuple[str, str], str]:
        """Take the run's changes through the gate.

        Args:
            held_in: Returns where to keep what is held of a folder, given the model's name for the folder.

        Returns:
            Why each change was held, by that name and its own.
        """
        if self.request is self._original:
            return {}
        reasons = {("/tmp", name): reason for name, reason in self._mask_tmp(held_in("/tmp")).items()}
        self._replace_placeholders()
        for part in self._parts():
            for name, reason in self._mask_and_pass(part, held_in(part.known_as)).items():
                reasons[part.known_as, name] = reason
        return reasons

    def remove(self) -> None:
        """Remove the copy."""
        self._cleanup.close()

    def unstaged(self, text: str) -> str:
        """Rewrite the copy's paths in a run's output as the model knows them."""
        for part in self._named.values():
            folder = part.copy.tree.root
            text = text.replace(str(folder), part.known_as).replace(f"{folder.name}/", "")
        return text.replace(str(self._data.copy.tree.root), self._data.known_as)

    def _parts(self) -> list[_Part]:
        return [self._data, *self._named.values()]

    def _new_part(self, root: Path, folder: Path, known_as: str) -> _Part:
        def is_another_part(name: str) -> bool:
            return any(name == part.copy.tree.root.name for part in self._named.values())

        origin = Tree(root)
        return _Part(PrivateCopy(origin, folder, is_skipped=is_another_part), known_as, origin.scan())

    def _fill(self, part: _Part, start: str) -> None:
        part.copy.refresh(part.wanted)
        by_folder: dict[str, list[str]] = {}
        for name in sorted(part.withheld()):
            by_folder.setdefault(name.rpartition("/")[0] or ".", []).append(name)
        for folder, names in by_folder.items():
            # The folder that a run starts in is not moved, and a script that lists it should meet only real files.
            if folder not in (".", start):
                own_name = _hidden_name()
                with suppress(OSError):
                    self._data.copy.tree.make_folder(self._empty_folder)
                    part.copy.tree.link(f"{folder}/{own_name}", str(self._data.copy.tree.root / self._empty_folder))
                    self._placeholders[own_name] = _Placeholder(part, folder, names)

    def _replace_placeholders(self) -> None:
        """Do to the withheld files what the run did to their placeholders."""
        places: dict[str, list[tuple[_Part, str]]] = {own_name: [] for own_name in self._placeholders}
        for part in self._parts():
            for name, status in part.copy.scan().items():
                folder, _, own_name = name.rpartition("/")
                if own_name in places:
                    part.copy.tree.remove(name)
                    places[own_name].append((part, folder))
                elif own_name == self._empty_folder:
                    part.copy.tree.remove(name)
                elif os.path.isabs(status.target):
                    part.copy.tree.link(name, self.unstaged(status.target))
        for own_name, placeholder in self._placeholders.items():
            if not placeholder.part.copy.is_gone:
                self._follow(placeholder, places[own_name])

    def _follow(self, placeholder: _Placeholder, places: list[tuple[_Part, str]]) -> None:
        """Put the withheld files in each folder that their placeholder is in now, and in no other."""
        home, old_folder = placeholder.part, placeholder.folder
        if places == [(home, old_folder)]:
            self._drop_empty_folders(home, placeholder.names[0])
            return
        for name in placeholder.names:
            files = home.below(name)
            for part, folder in places:
                new_name = posixpath.join(folder, posixpath.basename(name))
                if (part, folder) != (home, old_folder) and part.copy.tree.status(new_name) is None:
                    for inner, status in files.items():
                        put(home.copy.origin, inner, status, part.copy.tree, new_name + inner.removeprefix(name))
            if (home, old_folder) not in places and home.copy.tree.status(name) is None:
                home.copy.count_as_deleted(files)

    @staticmethod
    def _drop_empty_folders(part: _Part, name: str) -> None:
        for folder in parents_of(name):
            if folder not in part.copy.given and part.copy.tree.status(folder) == EMPTY_FOLDER:
                part.copy.tree.remove(folder)

    def _mask_tmp(self, kept: HeldChanges) -> Mapping[str, str]:
        """The run's `/tmp` is no copy, so what must not go on is moved out of it."""
        if not self._keys or self._original.tmp is None:
            return {}
        tree = Tree(self._original.tmp)

        def changes() -> list[FileChange]:
            written = differing(tree.scan(), self._tmp_before)
            return [FileChange(name, self._tmp_before.get(name), status) for name, status in sorted(written.items())]

        keys.mask_names(tree, changes(), self._keys)
        written = changes()
        reasons = keys.mask_contents(tree, written, self._keys, partial(kept.keep_one, tree))
        for change in written:
            if reasons.get(change.name, Reason.MASKED) != Reason.MASKED:
                with suppress(OSError):
                    kept.keep_one(tree, Held(change, reasons[change.name]))
                tree.remove(change.name)
        return reasons

    def _mask_and_pass(self, part: _Part, kept: HeldChanges) -> Mapping[str, str]:
        copy = part.copy
        reasons: dict[str, Reason] = {}
        if self._keys:
            keys.mask_names(copy.tree, copy.changes(), self._keys)
            keep = partial(kept.keep_one, copy.tree)
            unknown = partial(keys.unknown_keys, copy, self._keys)
            reasons = keys.mask_contents(copy.tree, copy.changes(), self._keys, keep, unknown)
        stopped = {name: reason for name, reason in reasons.items() if reason != Reason.MASKED}
        held = self._pass(part, lambda change: stopped.get(change.name))
        # Of a masked file, the original is kept already.
        kept.keep(copy, [each for each in held if reasons.get(each.name) != Reason.MASKED])
        return {**reasons, **{each.name: each.reason for each in held}}

    def _pass(self, part: _Part, rule: Rule) -> list[Held]:
        """A file that the run replaces unseen is kept beside the new one, since it may have meant to add to it."""
        origin = part.copy.origin
        held = pass_gate(part.copy, rule).held
        unseen = [each.name for each in held if each.reason == Reason.NOT_GIVEN]
        for name in unseen:
            status = origin.status(name)
            if status and stat.S_ISREG(status.mode) and not databases.is_database(origin, name, status):
                aside = f"{name}.before-{uuid.uuid4().hex[:6]}"
                with suppress(OSError):
                    put(origin, name, status, origin, aside)
                    origin.remove(name)
                    self.set_aside.append(aside)
        return pass_gate(part.copy, rule).held if unseen else held

    def _staged(self, word: str) -> str:
        for workspace in (str(self._original.workspace), str(self._real)):
            if _is_within(word, workspace):
                return str(self._data.copy.tree.root) + word.removeprefix(workspace)
        return word

    def _staged_argument(self, word: str) -> str:
        workspace = self._original.workspace
        path = Path(os.path.realpath((self._original.cwd or workspace) / word))
        if not word or word.startswith("~/") or not path.is_relative_to(self._real):
            return self._from_commands_folders(word)
        name = path.relative_to(self._real).as_posix()
        if not any(_is_within(other, name) or _is_within(name, other) for other in self.withheld):
            return self._staged(word)
        if self._is_a_keyword(word):
            return word
        return self._give(path, self._real, str(workspace)) or self._staged(word)

    def _from_commands_folders(self, word: str) -> str:
        """Give the run a file that the model has in `/tmp` or `~`, unless the run has a later one of that name."""
        own_folders = {"/tmp": self._original.tmp, "~": self._original.home}
        for known_as, folder in self._commands_folders.items():
            if not word.startswith(f"{known_as}/"):
                continue
            root, inner = Path(os.path.realpath(folder)), word.removeprefix(known_as)
            path = Path(os.path.realpath(f"{root}{inner}"))
            if root in path.parents and _changed_at(path) > _changed_at(f"{own_folders[known_as]}{inner}"):
                return self._give(path, root, known_as) or word
        return word

    def _give(self, path: Path, root: Path, known_as: str) -> str | None:
        """Give what an argument names, among the data files that lie beside it. Return its path for the run."""
        name = path.relative_to(root)
        if not os.path.isdir(path.parent) or _is_taken_unasked(name):
            return None
        if known_as not in self._named:
            folder = self._data.copy.tree.root / f"named-{uuid.uuid4().hex[:12]}"
            self._named[known_as] = self._new_part(root, folder, known_as)
        part = self._named[known_as]
        if os.path.isdir(path):
            part.want(name.as_posix(), lambda inner, _: _is_loaded_unasked(part.copy.origin, inner))
        else:
            part.want(name.parent.as_posix(), _is_no_data)
            part.want(name.as_posix(), _is_no_data)
        part.copy.tree.make_folder(name.as_posix() if os.path.isdir(path) else name.parent.as_posix())
        return str(part.copy.tree.root / name)

    def _is_a_keyword(self, word: str) -> bool:
        """Tell whether the script spells out this bare word, as it does a subcommand or a choice such as `build`."""
        if not re.fullmatch(r"[\w-]+", word) or self._original.script is None:
            return False
        with self._original.script.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_CHARACTERS_READ)
        return re.search(rf"""(?m)["']{word}["']|(?:^|;;|\bin |\|)\s*{word}\s*[|)]""", text) is not None


def _hidden_name() -> str:
    return f".withheld-{uuid.uuid4().hex}"


def _is_no_data(name: str, is_folder: bool) -> bool:
    path = Path(name)
    return bool(_SETTINGS.fullmatch(path.name)) or not (is_folder or path.suffix.lower() in _DATA_SUFFIXES)


def _is_taken_unasked(name: Path) -> bool:
    """Tell whether programs would load `name` just for starting near it, so that not even an argument brings it."""
    has_settings = any(part.startswith(".") and is_secret(part) for part in name.parts)
    return has_settings or "node_modules" in name.parts or is_read_only(name.as_posix())


def _is_loaded_unasked(tree: Tree, name: str) -> bool:
    """Tell whether to withhold a name even from a folder that an argument names."""
    path = Path(name)
    if _is_taken_unasked(path) or is_secret(path.name):
        return True
    # Git takes any folder with a HEAD for a repository.
    return is_read_only(f".git/{path.name}") and tree.status(path.with_name("HEAD").as_posix()) is not None


def _is_editable(folder: Path, workspace: Path) -> bool:
    """Tell whether shared skill content lies in the working folder, where the model can change it."""
    real = Path(os.path.realpath(folder))
    return real.is_relative_to(workspace)


def _is_within(name: str, folder: str) -> bool:
    return folder == "." or f"{name}/".startswith(f"{folder}/")


def _changed_at(path: Path | str) -> int:
    with suppress(OSError):
        return os.lstat(path).st_mtime_ns
    return -1
