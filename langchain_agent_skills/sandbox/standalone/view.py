"""The files of a run that has no mounts of its own: what Landlock is told, and where paths really lead."""

import errno
import os


class View:
    """A policy, as the supervisor needs it.

    Args:
        access: "read", "write" or "hidden" for real paths. The longest that covers a file decides.
        links: Other names by which the run knows those paths.
        moved: Names, such as /tmp, that stand for other files or folders.
        scratch: The run's private folder.
    """

    def __init__(self, access: dict[str, str], links: list[str], moved: dict[str, str], scratch: str) -> None:
        self.access, self.moved, self.scratch = access, moved, scratch
        self.writable = [path for path, level in access.items() if level == "write"]
        self._names = dict.fromkeys([*links, "/proc", "/dev"], "read") | access | dict.fromkeys(moved, "moved")
        self._ways_in = folders_above([name for name, level in self._names.items() if level != "hidden"]) - set(moved)
        self.split = folders_above([path for path, level in access.items() if level == "hidden"])
        """The folders that hold something hidden. A rule has no exceptions, so each of their entries gets its own."""
        self.readable: list[str] = []
        for path, level in access.items():
            if level != "hidden":
                self._allow(path)

    def _allow(self, path: str) -> None:
        if path not in self.split:
            self.readable.append(path)
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if entry.path not in self.access and not entry.is_symlink():
                    self._allow(entry.path)

    def level(self, real: str) -> str:
        """Return the run's access to a real path."""
        return self.access.get(_nearest(real, self.access), "hidden")

    def translate(self, path: str) -> str:
        """Return the path that the kernel should get. This is no defence: Landlock judges the outcome.

        Raises:
            FileNotFoundError: For what the run cannot see. Programs pass over a missing file, and stop at a denied one.
        """
        if not path.startswith("/"):
            return path
        name = path.rstrip("/")
        if "//" in name or "/." in name:
            name = "/".join(["", *(part for part in name.split("/") if part not in ("", "."))])
        if not name or name in self._ways_in:
            return path
        known = _nearest(name, self._names)
        if known in self.moved:
            return self.moved[known] + name.removeprefix(known) + "/" * path.endswith("/")
        if self._names.get(known, "hidden") == "hidden" and "/.." not in name:
            raise OSError(errno.ENOENT, "outside the run")
        return path


def folders_above(paths: list[str]) -> set[str]:
    """Return every folder that holds one of `paths`, at any depth."""
    folders = {"/"} if paths else set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def _nearest(path: str, known: dict[str, str]) -> str:
    while path and path not in known:
        path = path.rpartition("/")[0]
    return path or "/"
