"""Measure this package beside its rivals in one run, and print each target with its ratio."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.library import from_corpus, generated, write_corpus, write_library
from benchmarks.plot import plot
from benchmarks.relevance import relevance
from langchain_agent_skills import SkillToolkit
from langchain_agent_skills.prompts.catalog import DEFAULT_BUDGET

SIZES = (20, 200, 2_000, 20_000)
RIVALS = ("deepagents", "agent-framework", "pydantic-ai-skills")
IMPORT_TIME = """
import time
start = time.perf_counter()
import langchain.agents
middle = time.perf_counter()
import langchain_agent_skills
print((time.perf_counter() - middle) / (middle - start))
"""


def python(*arguments, stdin=""):
    return json.loads(
        subprocess.run([sys.executable, *arguments], input=stdin, text=True, check=True, stdout=subprocess.PIPE).stdout
    )


def measure(libraries, requests, rounds):
    """The median of each figure. Rounds take turns among the libraries, so that a slow minute hits them all."""
    samples = defaultdict(list)
    queries = json.dumps([request["query"] for request in requests])
    for round_number in range(rounds):
        for size, library in libraries.items():
            # A rival's figures at the other sizes feed no target and take minutes, so they are taken once.
            for name in ("ours", *(RIVALS if size == 2_000 or not round_number else ())):
                print(f"round {round_number + 1} of {rounds}: {name}, {size:,} skills", file=sys.stderr)
                probes = [
                    "discovery",
                    *["turns"] * (name in ("ours", "deepagents")),
                    *["characters"] * (not round_number),
                ]
                for probe in probes:
                    for key, value in python(
                        "-m", "benchmarks.probe", probe, name, str(library), stdin=queries
                    ).items():
                        samples[name, size, key].append(value)
    results = defaultdict(lambda: defaultdict(dict))
    for (name, size, key), values in samples.items():
        results[name][size][key] = statistics.median(values)
    return results


def targets(results, scores, import_share):
    """Each target as its name, the measured ratio, and the least or the most that it may be."""
    ours, deep = results["ours"], results["deepagents"][2_000]
    mid, large = ours[2_000], ours[20_000]
    fastest = min(results[rival][2_000]["discovery"] for rival in RIVALS)
    leanest = min(results[rival][20]["characters"] for rival in RIVALS)
    yield "Cold discovery: fastest rival / ours", fastest / mid["discovery"], ">=", 5
    yield "First turn in a new process: ours / deepagents", mid["first_turn"] / deep["first_turn"], "<=", 1
    yield "New thread in a warm process: deepagents / ours", deep["turn_saved"] / mid["turn_saved"], ">=", 100
    for size, limit in ((2_000, 2), (20, 1.3)):
        for kind, words in (("saved", "a checkpointer"), ("unsaved", "no checkpointer")):
            yield f"Turn / bare agent, {size:,} skills, {words}", ours[size][f"over_bare_{kind}"], "<=", limit
    yield "Characters added / budget, worst size", max(v["characters"] for v in ours.values()) / DEFAULT_BUDGET, "<=", 1
    yield "Characters with 20 skills: ours / leanest rival", ours[20]["characters"] / leanest, "<", 1
    yield "Checkpoint bytes: 20,000 / 20 skills", large["checkpoint"] / ours[20]["checkpoint"], "<=", 1
    for rank in ("top 1", "top 5"):
        yield f"Right skill in the {rank}: ours / bm25s", scores["ours"][rank] / scores["bm25s"][rank], ">=", 1
    for key, words, limit in (
        ("first_turn", "Start-up time", 12),
        ("memory", "Memory", 12),
        ("turn_saved", "A turn", 2),
    ):
        yield f"{words}: 20,000 / 2,000 skills", large[key] / mid[key], "<=", limit
    yield "Import time beyond `langchain.agents`", import_share, "<=", 0.15


def report(results, scores, import_share):
    print("| Measure | Ratio | Target | |\n|---|---|---|---|")
    for name, ratio, sign, limit in targets(results, scores, import_share):
        is_met = {">=": ratio >= limit, "<=": ratio <= limit, "<": ratio < limit}[sign]
        print(f"| {name} | {ratio:.2f} | {sign} {limit} | {'met' if is_met else '**missed**'} |")
    columns = [
        ("found", "Found", 1, 0),
        ("discovery", "Discovery, ms", 1e3, 0),
        ("first_turn", "First turn, ms", 1e3, 0),
        ("turn_saved", "New thread, ms", 1e3, 1),
        ("characters", "Characters", 1, 0),
        ("checkpoint", "Checkpoint, kB", 1e-3, 1),
        ("memory", "Memory, MB", 1e-6, 0),
    ]
    print(f"\n| Library | Skills | {' | '.join(column[1] for column in columns)} |\n|---|{'--:|' * (len(columns) + 1)}")
    for name, by_size in results.items():
        for size, values in by_size.items():
            cells = [f"{values[key] * scale:,.{places}f}" if key in values else "" for key, _, scale, places in columns]
            print(f"| {name} | {size:,} | {' | '.join(cells)} |")
    print("\n| Search | Top 1 | Top 5 |\n|---|---|---|")
    for name, score in scores.items():
        print(f"| {name} | {score['top 1']:.3f} | {score['top 5']:.3f} |")


def check_descriptions(library, expected):
    toolkit = SkillToolkit(library)
    found = {skill.path: skill.description for skill in toolkit.list_skills()}
    reported = {d.path.parent for d in toolkit.diagnostics() if d.level == "error"}
    exact = sum(text is not None and found.get(folder) == text for folder, text in expected.items())
    skipped = sum(text is None and folder in reported for folder, text in expected.items())
    print(
        f"\nOf {len(expected):,} corpus files, {exact:,} load with their exact description and {skipped} get an error."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--corpus", help="a folder with skills.jsonl.xz and queries.jsonl.xz; default: generated skills"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--hybrid", action="store_true", help="also rank with all-MiniLM-L6-v2, which is downloaded")
    parser.add_argument("--plot", help="where to save the figure")
    options = parser.parse_args()
    skills, requests = from_corpus(options.corpus) if options.corpus else generated()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        libraries = {size: write_library(skills, size, root / str(size)) for size in SIZES}
        expected = write_corpus(options.corpus, root / "corpus") if options.corpus else None
        scores = relevance(root / "corpus" if expected else libraries[2_000], requests, hybrid=options.hybrid)
        results = measure(libraries, requests, options.rounds)
        report(results, scores, statistics.median(python("-c", IMPORT_TIME) for _ in range(9)))
        if expected:
            check_descriptions(root / "corpus", expected)
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
