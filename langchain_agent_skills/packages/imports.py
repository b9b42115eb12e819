"""The imports in Python and JavaScript source. Patterns find them, so code for a newer Python is read too."""

import re
from collections.abc import Iterator

_PYTHON_NOISE = re.compile(
    r"""\#[^\n]*|'''(?:[^\\]|\\.)*?(?:'''|\Z)|\"\"\"(?:[^\\]|\\.)*?(?:\"\"\"|\Z)"""
    r"""|'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?|\\\n""",
    re.DOTALL,
)
_PYTHON_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*+(?:from[ \t]++([\w.]++)[ \t]++)?import\b[ \t]*+(\([\w\s,]*+|[\w., \t*]++)", re.MULTILINE
)
# What pandas and Beautiful Soup import only when these are used.
_IMPLIED = {
    "openpyxl": re.compile(r"\.(read_excel|to_excel|ExcelWriter|ExcelFile)\("),
    "pyarrow": re.compile(r"\.(read|to)_parquet\("),
    "tabulate": re.compile(r"\.to_markdown\("),
    "lxml": re.compile(r"""\.read_html\(|BeautifulSoup\(.{0,100}['"](lxml|xml)['"]"""),
}
_SCRIPT_COMMENT = re.compile(r"^[ \t]*+(?://|/?\*).*", re.MULTILINE)
_SCRIPT_IMPORT = re.compile(r"""(?:\b(?:require|import)\s*+\(|\bfrom|\bimport)\s*+['"]([@\w./:-]{1,300})['"]""")
_NODE_OWN = """
    assert async_hooks buffer child_process cluster console constants crypto dgram diagnostics_channel dns domain events
    fs http http2 https inspector module net os path perf_hooks process punycode querystring readline repl stream
    string_decoder timers tls tty url util v8 vm wasi worker_threads zlib bun
""".split()  # noqa: SIM905


def python_imports(code: str) -> Iterator[str]:
    """Yield dotted names, with leading dots if relative. `from a import b` gives `a.b`, as `b` may be a module."""
    for found in _PYTHON_IMPORT.finditer(_PYTHON_NOISE.sub(" ", code)):
        package = found[1] or ""
        if package and not package.endswith("."):
            package += "."
        for item in found[2].lstrip("(").split(","):
            if item.strip():
                yield (package + item.split()[0].strip("*")).removesuffix(".")[:300]
    yield from (module for module, use in _IMPLIED.items() if use.search(code))


def script_imports(code: str) -> Iterator[str]:
    """Yield the relative paths that JavaScript or TypeScript imports, and the names of packages."""
    for name in _SCRIPT_IMPORT.findall(_SCRIPT_COMMENT.sub("", code)):
        if name.startswith("."):
            yield name
        elif package := npm_name(name):
            yield package


def npm_name(imported: str) -> str | None:
    """Return the package in a name such as `react-icons/fa`, or None for a path or one of Node's own modules."""
    found = re.fullmatch(r"((?:@[\w.-]+/)?\w[\w.-]*)(/.*)?", imported)
    if found is None or found[1] in _NODE_OWN:
        return None
    return found[1]
