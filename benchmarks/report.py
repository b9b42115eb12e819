"""The results as Markdown tables."""

import operator

from langchain_agent_skills.prompts.catalog import DEFAULT_BUDGET

RIVALS = ("deepagents", "agent-framework", "pydantic-ai-skills")
SIGNS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}
SIZE_COLUMNS = [
    ("discovery", "Cold discovery, ms", 1e3, 0),
    ("first_build", "First build, ms", 1e3, 0),
    ("first_turn", "First turn, ms", 1e3, 0),
    ("second_turn", "Second turn, ms", 1e3, 1),
    ("turn", "Later turn, ms", 1e3, 1),
    ("edit", "After an edit, ms", 1e3, 0),
    ("characters", "Characters", 1, 0),
    ("checkpoint", "Checkpoint, kB", 1e-3, 1),
    ("memory", "Memory, MB", 1e-6, 0),
    ("build_memory", "Memory after a first build, MB", 1e-6, 0),
]


def targets(results, name):
    """Each target as its words, a function that gives the figure of version `name`, and the limit."""
    sizes, catalog, tenants = results["sizes"], results["catalog"], results["tenants"].get(name, {})

    def at(size, key, who=name):
        return sizes[who][size][key]

    def ratio(size, key, other_key, other=name):
        return lambda: at(size, key) / at(size, other_key, other)

    def shown(key, unit=1):
        return lambda: catalog[name][key] / unit

    def first_build():
        return sizes[name][2_000].get("first_build", at(2_000, "first_turn"))

    def best_rival(size, key):
        return min(at(size, key, rival) for rival in RIVALS)

    measured = sorted(sizes.get("ours", ()))
    for size in (size for size in measured if size >= 2_000):
        yield f"First turn / a bare walk, {size:,} skills", ratio(size, "first_turn", "walk"), "<=", 3
        yield f"Memory / deepagents', {size:,} skills", ratio(size, "memory", "memory", "deepagents"), "<", 1
    yield "Memory in MB, 20,000 skills", lambda: at(20_000, "memory") / 1e6, "<=", 100
    yield (
        "First turn with no cache / deepagents'",
        lambda: first_build() / at(2_000, "first_turn", "deepagents"),
        "<=",
        1,
    )
    yield (
        "Cold discovery: fastest rival's / ours",
        lambda: best_rival(2_000, "discovery") / at(2_000, "discovery"),
        ">=",
        5,
    )
    yield "Later turn: deepagents' / ours", lambda: at(2_000, "turn", "deepagents") / at(2_000, "turn"), ">=", 100
    for size in measured:
        yield f"Later turn / bare agent's, {size:,} skills", lambda size=size: at(size, "over_bare"), "<=", 2
        if size >= 20_000:
            yield "The same at the 99th percentile", lambda size=size: at(size, "over_bare_99"), "<=", 2
        else:
            yield "The same with no checkpointer", lambda size=size: at(size, "over_bare_unsaved"), "<=", 2
    for count in list(results["tenants"].get("ours", ()))[1:]:
        words = f"A turn with {int(count):,} tenants / with 64"
        yield words, lambda count=count: tenants[count]["over_bare"] / tenants["64"]["over_bare"], "<=", 1.25
    yield (
        "Checkpoint bytes: 20,000 / 2,000 skills",
        lambda: at(20_000, "checkpoint") / at(2_000, "checkpoint"),
        "<=",
        1.25,
    )
    yield (
        "Characters with 20 skills / leanest rival's",
        lambda: at(20, "characters") / best_rival(20, "characters"),
        "<",
        1,
    )
    yield "Share of 41 names shown", lambda: results["names"][name][41], ">=", 1
    yield "Share of 145 names shown for a Chinese request", lambda: results["names"][name][145], ">=", 1
    yield "Characters of catalog and suggestions on a first request, at most", shown("first_request"), "<=", 4_500
    yield "Budgets that a thread of 50 requests adds", shown("thread", DEFAULT_BUDGET), "<=", 3
    yield "Requests of those 50 that get no suggestions", shown("unanswered"), "<=", 0
    yield 'Characters that "Thanks!" and "go on" draw', shown("small_talk"), "<=", 0
    for rank in ("top 1", "top 5"):
        yield f"Right skill in the {rank} / bm25s'", shown(rank, catalog["bm25s"][rank]), ">=", 1
    yield "`--help` / importing `langchain.agents`", lambda: results["start_up"][name]["help"], "<=", 0.2
    yield "Our import / importing `langchain.agents`", lambda: results["start_up"][name]["import"], "<=", 0.15


def figure(function):
    try:
        return function()
    except KeyError:  # that size was left out
        return None


def cell(value, places=2):
    return "" if value is None else f"{value:,.{0 if value >= 100 and places == 2 else places}f}"


def table(title, header, rows):
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def target_rows(results, versions):
    for row in zip(*(targets(results, name) for name in versions), strict=True):
        words, _, sign, limit = row[0]
        figures = [figure(function) for _, function, _, _ in row]
        if figures[0] is not None:
            verdict = "met" if SIGNS[sign](figures[0], limit) else "**missed**"
            yield [words, *map(cell, figures), f"{sign} {limit:,}", verdict]


def size_rows(sizes):
    for name, by_size in sizes.items():
        for size, values in by_size.items():
            cells = [
                cell(values[key] * scale, places) if key in values else "" for key, _, scale, places in SIZE_COLUMNS
            ]
            yield [name, f"{size:,}", *cells]


def report(results, versions):
    search_rows = [
        [
            name,
            *(cell(figures.get(key), 3) for key in ("top 1", "top 5", "top 20", "shown")),
            cell(figures.get("candidates"), 0),
        ]
        for name, figures in results["catalog"].items()
    ]
    tenant_rows = [
        [name, f"{int(count):,}", cell(figures["turn"] * 1e3, 1), cell(figures["memory"] / 1e6, 0)]
        for name, by_count in results["tenants"].items()
        for count, figures in by_count.items()
    ]
    tables = [
        table("Targets", ["Measure", *versions, "Target", ""], target_rows(results, versions)),
        table("By size", ["Library", "Skills", *(column[1] for column in SIZE_COLUMNS)], size_rows(results["sizes"])),
        table("Tenants", ["Library", "Tenants", "Turn, ms", "Added memory, MB"], tenant_rows),
        table("Search", ["Search", "Top 1", "Top 5", "Top 20", "Shown to the model", "Candidates"], search_rows),
    ]
    return "\n\n".join(tables)
