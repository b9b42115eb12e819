"""What `pip`, `uv` and `npm` are inside a run, which can neither reach a registry nor write to its packages.

The host reads a command's installs with `parse_install` and does them before the start, so this has only to confirm
them. Of any other it prints a line that starts with `MISSING`, on which the host acts after the run.
This file is copied into runs, so it imports only the standard library.
"""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from typing import Literal, NoReturn

PROGRAMS = ("pip", "pip3", "uv", "uvx", "npm", "npx")
PRESENT = "SKILL_PACKAGES"
MISSING = "Not installed for this run:"
_OWN_SOURCE = ("-i", "--index-url", "-f", "--find-links", "--no-index", "--registry", "-t", "--target", "-e")
_TAKES_A_VALUE = (
    *(
        "-i",
        "--index-url",
        "--extra-index-url",
        "--index",
        "--default-index",
        "--trusted-host",
        "--registry",
        "--proxy",
    ),
    *("--find-links", "-t", "--target", "--prefix", "--root", "-c", "--constraint", "-e", "--editable", "--python"),
    *("-p", "--only-binary", "--no-binary", "--timeout", "--retries", "--cache-dir", "--progress-bar", "--project"),
    *("--upgrade-strategy", "--root-user-action", "--loglevel", "--omit", "--include", "--cache", "--directory"),
)
_NAMES_A_FILE = ("-r", "--requirement", "--requirements", "--with-requirements")
_NAMES_A_PACKAGE = ("--with", "--from", "--package")


@dataclass
class TypedInstall:
    """What one command line asks to have installed."""

    registry: Literal["python", "npm"]
    requirements: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    """Requirements files, or `package.json`."""
    then_run: list[str] = field(default_factory=list)
    """What `uv run`, `uvx` or `npx` is to start."""


def parse_install(program: str, args: list[str]) -> TypedInstall | None:
    """Return what `program` with `args` would install, or None if it is no install."""
    while args and args[0].startswith("-") and program not in ("uvx", "npx"):
        args = args[2:] if args[0] in _TAKES_A_VALUE else args[1:]
    action = args[0] if args else ""
    if program == "uv" and action == "pip":
        return parse_install("pip", args[1:])
    if program == "uv" and action == "tool":
        return _tool_run("uvx", args[2:]) if args[1:2] == ["run"] else parse_install("pip", args[1:])
    if (re.fullmatch(r"pip[\d.]*", program) and action == "install") or (program, action) == ("uv", "add"):
        return _read_arguments(TypedInstall("python"), args[1:])
    if (program, action) == ("uv", "run"):
        return _read_arguments(TypedInstall("python"), args[1:], starts_a_program=True)
    if program == "npm" and action in ("install", "i", "add", "ci"):
        install = _read_arguments(TypedInstall("npm"), args[1:])
        if not install.requirements:
            install.files.append("package.json")
        return install
    if program in ("uvx", "npx"):
        return _tool_run(program, args)
    return None


def _tool_run(program: str, args: list[str]) -> TypedInstall:
    install = TypedInstall("python")
    if program == "npx":
        install = TypedInstall("npm")
    _read_arguments(install, args, starts_a_program=True)
    if install.then_run:
        tool = install.then_run[0]
        if not any(word.partition("=")[0] in ("--from", "--package", "-p") for word in args[: -len(install.then_run)]):
            install.requirements.append(tool if program == "npx" else tool.removesuffix("@latest").replace("@", "=="))
        install.then_run[0] = re.sub(r"(?<=.)[@=<>\[].*", "", tool).rpartition("/")[2]
    return install


def _read_arguments(install: TypedInstall, args: list[str], starts_a_program: bool = False) -> TypedInstall:
    words = iter(args)
    for word in words:
        option, _, attached = word.partition("=")
        if starts_a_program and (word == "-m" or not word.startswith("-")):
            install.then_run = [word, *words]
        elif not word.startswith("-"):
            install.requirements.append(word)
        elif option in _NAMES_A_FILE or re.fullmatch(r"-[qU]+r", option):
            install.files.append(attached or next(words, ""))
        elif option in _NAMES_A_PACKAGE or (install.registry, option) == ("npm", "-p"):
            install.requirements += re.split(r",(?=[a-zA-Z])(?![^\[]{0,200}\])", attached or next(words, ""))
        elif word in _TAKES_A_VALUE or (install.registry, word) == ("python", "-f"):
            next(words, "")
    return install


def main(program: str, args: list[str]) -> None:
    """Act as `program`."""
    install = parse_install(program, args)
    if install is None:
        _answer_question(program, args)
    if program == "npx" and install.then_run and _is_local_tool(install):
        _start(install.then_run)
    missing = [text for text in _requirements(install) if not _is_present(install.registry, text)]
    has_own_source = any(word.partition("=")[0] in _OWN_SOURCE for word in args)
    if missing or (has_own_source and not install.requirements and not install.files):
        is_local = all(text.startswith((".", "/")) for text in missing)
        if install.registry == "npm" and (has_own_source or is_local or _has_network()):
            _start_the_real(program, args)
        sys.exit(f"{MISSING} {json.dumps({install.registry: missing})}")
    if install.then_run:
        _start(install.then_run)
    if not any(word.startswith(("-q", "--quiet", "--silent")) for word in args):
        print("Successfully installed", *_requirements(install))


def _requirements(install: TypedInstall) -> list[str]:
    texts = list(install.requirements)
    for name in install.files:
        in_skill = os.path.join(os.environ.get("SKILL_DIR", ""), name)
        if not os.path.exists(name) and os.path.exists(in_skill):
            name = in_skill
        try:
            with open(name, "rb") as file:
                data = file.read()
            if install.registry == "npm":
                listed = {**json.loads(data).get("devDependencies", {}), **json.loads(data).get("dependencies", {})}
                texts += [f"{package}@{versions}" for package, versions in listed.items()]
                continue
        except (OSError, ValueError) as error:
            sys.exit(f"Could not read {name}: {error}")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
        lines = (re.sub(r"(^|\s)(#|--hash|\\).*", "", line).strip() for line in text.splitlines())
        texts += [line for line in lines if line and not line.startswith("-")]
    return texts


def _is_present(registry: str, text: str) -> bool:
    present = json.loads(os.environ.get(PRESENT, "{}")).get(registry, [])
    if registry == "npm":
        name = text[:1] + text[1:].partition("@")[0]
        if os.path.isdir(os.path.join("node_modules", name)):
            return True
        return any(each == text or each.startswith(f"{text}@") for each in present)
    name, conditions = _parts(text)
    if ";" in text or name in sys.stdlib_module_names or name == "pip":  # a marker is for the host to judge
        return True
    if any(name == other and conditions <= met for other, met in map(_parts, present)):
        return True
    versions = _versions()
    return name in versions and conditions <= {f"=={versions[name]}"}


def _parts(requirement: str) -> tuple[str, set[str]]:
    """Return a requirement's canonical name, and its extras and version limits."""
    name, rest = re.split(r"(?=[\[(<>=!~;@])|$", "".join(requirement.lower().split()), maxsplit=1)
    return re.sub(r"[-_.]+", "-", name), set(re.split(r"[\[\](),]", rest)) - {""}


def _versions() -> dict[str, str]:
    from importlib.metadata import distributions

    return {_parts(found.name or "")[0]: found.version for found in reversed(list(distributions()))}


def _answer_question(program: str, args: list[str]) -> NoReturn:
    """Answer `pip list` and its like, and hand everything else to the real program."""
    words = [word for word in args if word != "pip" and not word.startswith("-")]
    is_pip = program.startswith("pip") or args[:1] == ["pip"]
    if is_pip and words[:1] in (["list"], ["freeze"]):
        separator = "==" if words[0] == "freeze" else " "
        print(*(f"{name}{separator}{version}" for name, version in sorted(_versions().items())), sep="\n")
    elif is_pip and words[:1] == ["show"]:
        for name, _ in map(_parts, words[1:]):
            if name not in _versions():
                sys.exit(f"WARNING: Package(s) not found: {name}")
            print(f"Name: {name}\nVersion: {_versions()[name]}")
    elif program.startswith(("pip", "uv")) and args in (["--version"], ["-V"]):
        print(f"{program} (a stand-in: the application installs the packages that it allows)")
    elif is_pip:  # a real one would change the application's packages if it could
        sys.exit("pip can only install, list and show packages here.")
    elif (program, args) == ("npm", ["root", "-g"]):  # as in `NODE_PATH=$(npm root -g) node x.js`
        print(os.environ.get("NODE_PATH", "").split(os.pathsep)[0])
    elif (program, words[:1]) == ("uv", ["venv"]):
        _start(
            [
                "-m",
                "venv",
                "--without-pip",
                *(_read_arguments(TypedInstall("python"), args[1:]).requirements or [".venv"]),
            ]
        )
    else:
        _start_the_real(program, args)
        sys.exit(f"{program}: command not found")
    sys.exit(0)


def _is_local_tool(install: TypedInstall) -> bool:
    """Tell whether `npx` was given the bare name of a command that is there, as `tsc` is with `typescript`."""
    os.environ["PATH"] = os.pathsep.join([os.path.abspath("node_modules/.bin"), *os.get_exec_path()])
    return install.requirements == install.then_run[:1] and shutil.which(install.then_run[0]) is not None


def _has_network() -> bool:
    return "HTTPS_PROXY" in os.environ or "npm_config_registry" in map(str.lower, os.environ)


def _start_the_real(program: str, args: list[str]) -> None:
    """Become the program that this stands in for, if it is there. It has the run's rights and no more."""
    ours = os.path.realpath(os.path.join(os.path.dirname(__file__), "../bin"))
    others = [folder for folder in os.get_exec_path() if os.path.realpath(folder) != ours]
    real = shutil.which(program, path=os.pathsep.join(others))
    if real:
        _start([real, *args])


def _start(argv: list[str]) -> NoReturn:
    if argv[0] == "-m" or argv[0].endswith(".py"):
        argv = [sys.executable, *argv]
    try:
        os.execvp(argv[0], argv)
    except OSError:
        sys.exit(f"{argv[0]}: command not found")


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("--as="):
        main(sys.argv[1].removeprefix("--as="), sys.argv[2:])
    else:  # python -m pip
        main("pip", sys.argv[1:])
