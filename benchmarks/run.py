"""Measure this package beside an earlier commit and its rivals in one run, and print each target with its ratio."""

import argparse
import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.library import copy_skill_files, from_corpus, generated, held_out, write_corpus, write_library
from benchmarks.plot import plot
from benchmarks.relevance import other_rankings, score
from benchmarks.report import report
from langchain_agent_skills import SkillToolkit

ROOT = Path(__file__).resolve().parent.parent
SIZES = (20, 200, 2_000, 20_000, 100_000)
CHINESE_REQUEST = "请帮我把这份报告整理成演示文稿"
IMPORT_TIME = """
import time
start = time.perf_counter()
import langchain.agents
middle = time.perf_counter()
from langchain_agent_skills import SkillToolkit
print([middle - start, time.perf_counter() - middle])
"""


class Bench:
    """Runs probes in new processes, each with a version of this package or with a rival."""

    def __init__(self, scratch, baseline, requests):
        self.scratch, self.started = scratch, time.monotonic()
        self.queries = [request["query"] for request in requests]
        self.versions = {"ours": ROOT}
        self.cache = scratch / "cache"
        if baseline:
            command = ["git", "archive", baseline, "langchain_agent_skills"]
            packed = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
            with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
                archive.extractall(scratch / "baseline", filter="data")
            self.versions[baseline] = scratch / "baseline"
        for folder in self.versions.values():  # as an installed package is
            subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "langchain_agent_skills"], check=True)

    def python(self, name, *arguments, stdin=""):
        settings = {"PYTHONPATH": str(self.versions.get(name, ROOT)), "LANGCHAIN_AGENT_SKILLS_CACHE": str(self.cache)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, input=stdin, text=True, env=os.environ | settings, cwd=self.scratch)

    def probe(self, measure, name, library, *, cold=False, **arguments):
        print(f"{time.monotonic() - self.started:4.0f} s  {measure}: {name}, {library.name}", file=sys.stderr)
        if cold:
            shutil.rmtree(self.cache, ignore_errors=True)
        side = "ours" if name in self.versions else name
        probe = ROOT / "benchmarks/probe.py"
        return json.loads(self.python(name, probe, measure, side, library, stdin=json.dumps(arguments)))

    def one_round(self, size, library, *, is_first):
        """Yield each name with some of its figures. The slowest measures are taken once, or only at small sizes."""
        requests, later = self.queries, {"later": 300, "edit": size >= 2_000, "unsaved": size in (20, 2_000)}
        if size <= 2_000:
            for name in (*self.versions, "deepagents", "agent-framework", "pydantic-ai-skills"):
                if is_first or name in ("ours", "deepagents"):
                    yield name, self.probe("discovery", name, library, cold=True)
                if is_first:
                    yield name, self.probe("characters", name, library, requests=requests)
        if is_first or size == 2_000:
            cold = self.probe("turns", "ours", library, cold=True, requests=requests)
            yield "ours", {"first_build": cold["first_turn"], "build_memory": cold["memory"]}
            yield "deepagents", self.probe("turns", "deepagents", library, requests=requests, later=3 * (size <= 2_000))
        yield "ours", self.probe("turns", "ours", library, requests=requests, **later)
        for name in list(self.versions)[1:] if is_first else ():
            yield name, self.probe("turns", name, library, requests=requests, **later)

    def by_size(self, skills, sizes, rounds):
        """The median of each figure. The libraries take turns, so that a slow minute hits them all."""
        results = defaultdict(dict)
        for size in sizes:
            library, samples = write_library(skills, size, self.scratch / str(size)), defaultdict(list)
            for number in range(rounds if size in (2_000, 20_000) else 1):
                for name, figures in self.one_round(size, library, is_first=number == 0):
                    for key, value in figures.items():
                        samples[name, key].append(value)
            for (name, key), values in samples.items():
                results[name].setdefault(size, {})[key] = statistics.median(values)
            shutil.rmtree(library)
        return results

    def tenants(self, skills, most):
        library = write_library(skills, 2_000, self.scratch / "tenants")
        # Past its cliff at 65 the baseline keeps nothing, so more tenants would only take more minutes.
        counts = {name: (64, 65, most) if name == "ours" else (64, 65) for name in self.versions}
        return {
            name: self.probe("tenants", name, library, requests=self.queries, counts=counts[name]) for name in counts
        }

    def names_shown(self, skills):
        results = defaultdict(dict)
        for size, request in ((41, self.queries[0]), (145, CHINESE_REQUEST)):
            library = write_library(skills, size, self.scratch / f"names-{size}")
            for name in self.versions:
                results[name][size] = self.probe("names_shown", name, library, request=request)
        return results

    def catalog(self, library, requests, *, hybrid):
        results = {name: self.probe("catalog", name, library, requests=requests) for name in self.versions}
        for name, rankings in other_rankings(library, requests, hybrid=hybrid).items():
            results[name] = {"rankings": rankings}
        for figures in results.values():
            figures |= score(figures.pop("rankings"), requests)
        return results

    def start_up(self, name):
        """The times of `--help` and of our import, each over the time of importing `langchain.agents`."""
        helps, imports = [], []
        for _ in range(3):
            started = time.perf_counter()
            self.python(name, "-c", "from langchain_agent_skills.cli import main; main(['--help'])")
            helping = time.perf_counter() - started
            langchain, ours = json.loads(self.python(name, "-c", IMPORT_TIME))
            helps.append(helping / langchain)
            imports.append(ours / langchain)
        return {"help": statistics.median(helps), "import": statistics.median(imports)}


def check_descriptions(library, expected):
    toolkit = SkillToolkit(library)
    found = {skill.path: skill.description for skill in toolkit.list_skills()}
    described = {folder: text for folder, text in expected.items() if text is not None}
    exact = sum(found.get(folder) == text for folder, text in described.items())
    return f"Of {len(described):,} corpus files with a description, {exact:,} load with exactly that description."


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--corpus", help="a folder with skills.jsonl.xz and queries.jsonl.xz; default: generated skills"
    )
    parser.add_argument("--held-out", help="a folder of skills with evals/evals.json files, never used for tuning")
    parser.add_argument("--sizes", type=int, nargs="*", default=SIZES, help="library sizes; default: %(default)s")
    parser.add_argument("--tenants", type=int, default=5_000, help="the most tenants; 0 leaves them out")
    parser.add_argument("--baseline", default="cb2f164", help="the commit to compare with; '' for none")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--hybrid", action="store_true", help="also rank with all-MiniLM-L6-v2, which is downloaded")
    parser.add_argument("--plot", help="where to save the figure")
    parser.add_argument("--write", type=Path, help="a page in which to replace the text between the results markers")
    return parser.parse_args()


def main():
    options = parse_options()
    skills, requests = from_corpus(options.corpus) if options.corpus else generated()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        os.environ["LANGCHAIN_AGENT_SKILLS_CACHE"] = str(root / "cache")
        bench, searched, notes = Bench(root, options.baseline, requests), root / "searched", []
        if options.corpus:
            notes.append(check_descriptions(searched, write_corpus(options.corpus, searched)))
        else:
            write_library(skills, 2_000, searched)
        kind = "requests that were tuned on" if options.corpus else "generated requests"
        if options.held_out:
            copy_skill_files(options.held_out, searched / "held-out")
            requests, kind = held_out(options.held_out), "held-out requests"
        size = len(SkillToolkit(searched).list_skills())
        notes.append(f"Search and the catalog were measured on {len(requests):,} {kind}, among {size:,} skills.")
        results = {
            "catalog": bench.catalog(searched, requests, hybrid=options.hybrid),
            "names": bench.names_shown(skills),
            "start_up": {name: bench.start_up(name) for name in bench.versions},
            "tenants": bench.tenants(skills, options.tenants) if options.tenants else {},
            "sizes": bench.by_size(skills, options.sizes, options.rounds),
        }
    text = "\n\n".join([report(results, list(bench.versions)), " ".join(notes)])
    print(text)
    if options.write:
        before, _, after = options.write.read_text(encoding="utf-8").split("<!-- results -->")
        options.write.write_text(f"{before}<!-- results -->\n{text}\n<!-- results -->{after}", encoding="utf-8")
    if options.plot:
        plot(results["sizes"], options.plot)


if __name__ == "__main__":
    main()
