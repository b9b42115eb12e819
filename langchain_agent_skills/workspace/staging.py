"""A copy of the workspace for a run that holds a real credential or the whole network.

Programs trust the folder that they start in: Python and Node import from it, shells source from it, and git, npm
and dotenv take their settings from it. The model can write there, so such a run starts in a copy that holds data
files alone. What its arguments name is put in a subfolder that no program would guess.
"""

import os
import re
import uuid
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from langchain_agent_skills import sandbox
from langchain_agent_skills._util import WORKSPACE_SUFFIX, is_read_only, is_secret
from langchain_agent_skills.skill import RunRequest, map_values
from langchain_agent_skills.workspace.staged_copy import Guards, StagedCopy

# A shell sources, and Node requires, a file of any name. So data is what is listed, and code is all the rest.
_DATA = """
    txt text md markdown rst adoc log out dat data bin csv tsv psv json jsonl ndjson geojson xml html htm css
    pdf rtf doc docx dotx odt xls xlsx xlsm ods ppt pptx potx odp epub eml msg mbox ics vcf bib ris srt vtt har
    png jpg jpeg gif webp bmp tif tiff heic avif ico svg psd eps ttf otf woff woff2 diff patch
    mp3 wav flac ogg opus m4a aac mid mp4 mov mkv webm avi zip tar gz tgz bz2 xz zst 7z
    db sqlite sqlite3 db-wal db-journal duckdb parquet arrow feather avro orc npy npz h5 hdf5 nc mat sav dta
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


class Stage:
    """The staged copy for one run. Its methods block.

    Args:
        request: The run, in the real workspace.
        commands_folders: The real folders that the model knows as `/tmp` and `~`. The run has others by those names.

    Attributes:
        request: The request to run instead, once `open` has returned.
        withheld: The names in the workspace that the run does not get.
        set_aside: The new name of each file that the run replaced without having seen it.
        not_saved: What the run changed, and could not be changed in the workspace.
    """

    def __init__(self, request: RunRequest, commands_folders: Mapping[str, Path]) -> None:
        self.request = self._original = request
        self.withheld: list[str] = []
        self.set_aside: list[str] = []
        self.not_saved: list[str] = []
        self._commands_folders = commands_folders
        self._real = Path(os.path.realpath(request.workspace))
        self._named: dict[str, StagedCopy] = {}
        """The copies that hold what arguments name, by the model's name for the folder that each is of."""
        self._cleanup = ExitStack()

    def open(self) -> None:
        """Make the copy."""
        request, workspace = self._original, self._original.workspace
        parent, self._guards = None, Guards()
        if request.is_project:
            self._guards = Guards(sandbox.Project(str(self._real)), hidden=request.hidden, read_only=request.shared)
        else:  # on the workspace's own file system, so that files can be linked
            parent = workspace.parent / f".staging{WORKSPACE_SUFFIX}"
            parent.mkdir(mode=0o700, exist_ok=True)
        folder = self._cleanup.enter_context(sandbox.scratch_folder(parent)) / (workspace.name or "workspace")
        self._data = StagedCopy(self._real, folder, self._guards)
        self.withheld = self._data.place(self._real, _is_no_data)
        cwd = request.cwd and Path(self._staged(str(request.cwd)))
        if cwd and cwd.is_relative_to(folder) and not cwd.exists():
            self._data.place(self._real / cwd.relative_to(folder), _is_no_data)
        args = map_values(request.args, lambda word, _: self._staged_argument(word))
        variables = {name: self._staged(value) for name, value in request.variables.items()}
        given = {name for copy in self._named.values() for name in copy.placed}
        self.withheld = sorted(set(self.withheld) - given)
        if any(name.lower().endswith(_PYTHON_MODULES) for name in given):
            variables["PYTHONSAFEPATH"] = "1"  # the script may go to where its argument is, and start Python there
        self.request = replace(
            request,
            workspace=folder,
            cwd=cwd,
            args=args,
            variables=variables,
            shared=tuple(shared for shared in request.shared if not _is_editable(shared, self._real)),
            hidden=(*request.hidden, workspace if request.is_project else workspace.parent),
            is_project=False,
        )

    def close(self) -> None:
        """Carry the run's changes over to the workspace, and remove the copy."""
        with self._cleanup:
            if self.request is self._original:
                return
            named = list(self._named.values())
            for copy in (self._data, *named):
                copy.carry_back(self.unstaged, without=[inner.folder for inner in named])
                self.set_aside += copy.set_aside
                self.not_saved += copy.not_saved

    def unstaged(self, text: str) -> str:
        """Rewrite the copy's paths in a run's output as the model knows them."""
        for known_as, copy in self._named.items():
            text = text.replace(str(copy.folder), known_as).replace(f"{copy.folder.name}/", "")
        return text.replace(str(self._data.folder), str(self._original.workspace))

    def _staged(self, word: str) -> str:
        for workspace in (str(self._original.workspace), str(self._real)):
            if _is_within(word, workspace):
                return str(self._data.folder) + word.removeprefix(workspace)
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
        """Place what an argument names, among the data files that lie beside it. Return its path for the run."""
        name = path.relative_to(root)
        if not os.path.isdir(path.parent) or self._guards.hides(path) or _is_taken_unasked(name):
            return None
        if known_as not in self._named:
            folder = self._data.folder / f"named-{uuid.uuid4().hex[:12]}"
            self._named[known_as] = StagedCopy(root, folder, self._guards)
        copy = self._named[known_as]
        if os.path.isdir(path):
            found = sandbox.survey(str(path))
            unasked = {*found.secrets, *found.run_unasked}
            self.withheld += copy.place(path, lambda inner: str(inner) in unasked or inner.name == "node_modules")
        else:
            if name.parent.as_posix() not in copy.placed:
                copy.place(path.parent, _is_no_data)
            copy.place(path, _is_no_data)
        return str(copy.folder / name)

    def _is_a_keyword(self, word: str) -> bool:
        """Tell whether the script spells out this bare word, as it does a subcommand or a choice such as `build`."""
        if not re.fullmatch(r"[\w-]+", word) or self._original.script is None:
            return False
        with self._original.script.open(encoding="utf-8", errors="replace") as file:
            text = file.read(_CHARACTERS_READ)
        return re.search(rf"""(?m)["']{word}["']|(?:^|;;|\bin |\|)\s*{word}\s*[|)]""", text) is not None


def _is_no_data(path: Path) -> bool:
    spellings = {path, Path(os.path.realpath(path))} if os.path.islink(path) else {path}
    if any(_SETTINGS.fullmatch(spelling.name) for spelling in spellings):
        return True
    return not os.path.isdir(path) and any(spelling.suffix.lower() not in _DATA_SUFFIXES for spelling in spellings)


def _is_taken_unasked(name: Path) -> bool:
    """Tell whether programs would load `name` just for starting near it, so that not even an argument brings it."""
    has_settings = any(part.startswith(".") and is_secret(part) for part in name.parts)
    return has_settings or "node_modules" in name.parts or is_read_only(name.as_posix())


def _is_editable(folder: Path, project: Path) -> bool:
    """Tell whether shared skill content lies in the project, where the model can change it."""
    real = Path(os.path.realpath(folder))
    return real.is_relative_to(project) and not is_read_only(real.relative_to(project).as_posix())


def _is_within(name: str, folder: str) -> bool:
    return folder == "." or f"{name}/".startswith(f"{folder}/")


def _changed_at(path: Path | str) -> int:
    with suppress(OSError):
        return os.lstat(path).st_mtime_ns
    return -1
