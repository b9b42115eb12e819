import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from langchain_agent_skills.skill.usage import Usage, read_script, usage_of

ARGPARSE = """
import argparse, re
MODES = ["fast", "slow"]
def common(p):
    p.add_argument("-q", "--dry_run", action="store_true")
def main():
    re.compile("\\d")
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--db", required=True)
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command", required=True)
    p = commands.add_parser("add", parents=[shared])
    p.add_argument("--mode", choices=MODES, required=True)
    p.add_argument("items", nargs="+")
    one = p.add_mutually_exclusive_group(required=True)
    one.add_argument("--at", nargs=2)
    one.add_argument("--anywhere", action="store_true")
    for name in ("show", "drop"):
        p = commands.add_parser(name)
        common(p)
    parser.parse_args()
if __name__ == "__main__":
    main()
"""
CLICK = """
import click
@click.group()
def cli(): pass
@cli.command()
@click.argument("source")
@click.argument("more", nargs=-1)
@click.option("-m", "--mode", type=click.Choice(["a", "b"]), required=True)
@click.option("--loud/--quiet")
def make_copy(source, more, mode, loud): pass
@click.command("rm")
def remove(): pass
cli.add_command(remove)
cli()
"""
TYPER = """
from typing import Annotated
import typer
app = typer.Typer()
@app.command()
def greet(name: str, age_in_years: Annotated[int, typer.Option()], to: str = typer.Option(..., "--for"), loud: bool = False):
    pass
"""  # noqa: E501


@pytest.fixture
def usage(tmp_path):
    def read(source, name="x.py"):
        (tmp_path / name).write_bytes(source.encode())
        return usage_of(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("source", "example", "options"),
    [
        (ARGPARSE, "add <items> --db <db> --mode <fast|slow> --at <at> <at>", "--db --mode --at --anywhere --dry_run"),
        (CLICK, "make-copy <source> --mode <a|b>", "--mode --loud"),
        (TYPER + "app()", "<name> --age-in-years <age-in-years> --for <for>", "--age-in-years --for --loud"),
        (
            TYPER + "@app.command('bye')\ndef leave(): pass\napp()",
            "greet <name> --age-in-years <age-in-years> --for <for>",
            "--age-in-years --for --loud",
        ),
        ("import typer\ndef go(a: int, b: int = 2): pass\ntyper.run(go)", "<a>", "--b"),
        ("import sys\nsize = int(sys.argv[2])\nprint(sys.argv[1])", "<argument1> <size>", ""),
        ("import sys\nsource, target = sys.argv[1:3]\nprint()", "<source> <target>", ""),
        ("print(1)", "", ""),
    ],
    ids=["argparse", "click", "typer", "typer-commands", "typer-run", "argv", "unpacked", "none"],
)
def test_the_example_is_a_call_that_the_script_accepts(usage, tmp_path, source, example, options):
    found = usage("\ufeff" + source.replace("\n", "\r\n"))
    assert (found.example, found.options) == (example.split(), tuple(options.split()))
    words = [word[1:].split("|")[0] if "|" in word else "1" if word[0] == "<" else word for word in found.example]
    assert subprocess.run([sys.executable, tmp_path / "x.py", *words], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("name", "source", "example", "options"),
    [
        ("x.py", '"""Usage:\n  x.py IN [OUT] [--n N]\n\nExample:\n  x.py a b\n"""\nprint(argv)', ["<IN>"], ["--n"]),
        ("x.py", 'if len(sys.argv) != 3:\n print("Usage: x.py [in pdf] [out]")', ["<in pdf>", "<out>"], []),
        ("x.py", 'print(f"usage: {sys.argv[0]} <a> > out.json", file=sys.stderr)', ["<a>"], []),
        ("x.py", 'print "用法：python x.py <文件> --to=LANG"', ["<文件>", "--to", "<LANG>"], ["--to"]),
        ("x.sh", 'echo "Usage: $(basename "$0") [-v] -o <dir> <file>..." >&2', ["<file>", "-o", "<dir>"], ["-v", "-o"]),
        ("x.sh", "# Usage:\n#   ./x.sh start <port>\n#   ./x.sh stop\necho $1", ["start", "<port>"], []),
        ("x.sh", 'f() {\n  local inner="$1"\n}\nHOST="${1:?}"\nPORT="${2:-80}"', ["<host>"], []),
        ("x.sh", "# Usage:\n#   x.sh      # check all\n#   x.sh DIR  # check one\necho $1", [], []),
        ("x.js", "console.error(`Usage: node x.js <url> [--wait <ms>]`);", ["<url>"], ["--wait"]),
        ("x.mjs", "const [from, to = 'a', ...rest] = process.argv.slice(2);", ["<from>"], []),
        ("x.js", "const size = Number(process.argv[2]);\nconst unit = process.argv[3] || 'm';", ["<size>"], []),
    ],
)
def test_usage_lines_and_variables(usage, name, source, example, options):
    found = usage(source, name)
    assert (found.example, list(found.options)) == (example, options)


@pytest.mark.parametrize(
    ("name", "source", "is_library"),
    [
        ("a.py", "import sys\nsys.path.insert(0, '.')\ndef f(): print(1)\nclass A: pass", True),
        ("a.py", '"""Rates."""\nRATE = 2', True),
        ("a.py", "def f(): pass\nif __name__ == '__main__':\n    f()", False),
        ("a.py", "def f(): pass\nf()", False),
        ("a.py", "import os\nos.mkdir('x')", False),
        ("a.js", "module.exports = { f };", True),
        ("a.js", "module.exports = { f };\nif (require.main === module) f();", False),
    ],
)
def test_libraries_are_told_from_entry_scripts(tmp_path, name, source, is_library):
    (tmp_path / name).write_text(source)
    assert read_script(tmp_path / name).is_library == is_library


def test_what_the_source_does_not_show_is_not_made_up(usage, tmp_path):
    assert usage("from cli import main\nmain()") is None
    assert usage("from cli import parser\nparser.add_argument('--x')\nparser.parse_args()") is None
    assert usage(f"open({str(tmp_path / 'ran')!r}, 'w').write('')") == Usage()
    assert not (tmp_path / "ran").exists()
    assert usage_of(tmp_path / "absent.py") is usage_of(tmp_path) is None


LOOPS = "".join(" " * depth + "for a in L:\n" for depth in range(12))
START = "import argparse\np = argparse.ArgumentParser()\np.parse_args()\n"


@pytest.mark.parametrize(
    "source",
    [
        "argv" + "(" * 50_000,
        "argv" + "+a" * 50_000,
        "argv\0",
        START + "def f(p):\n p.add_argument('a'); f(p); f(p)\nf(p)",
        START + "L = [1,2,3,4,5,6,7,8,9]\n" + LOOPS + " " * 12 + "p.add_argument('a')",
        START + "#\n" * 200_000,
    ],
    ids=["brackets", "chain", "nul", "recursion", "loops", "huge"],
)
def test_a_script_that_is_too_costly_has_no_usage(usage, source):
    assert usage(source) is None


PIECES = ["Usage:", " x.sh", " $0", "[", "]", "<", ">", " --a", "=", '"', "...", "\n", "A=$1", "{", "|", " b", "\\"]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_gives_words_or_nothing(tmp_path_factory, text):
    script = tmp_path_factory.getbasetemp() / "x.sh"
    script.write_text("Usage: x.sh " + text)
    found = usage_of(script)
    assert found is None or all(word and "\n" not in word for word in found.example)
