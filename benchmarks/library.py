"""The skills and requests that are measured: generated, or taken from a corpus."""

import itertools
import json
import lzma
import random
import re
from pathlib import Path

from langchain_agent_skills.skill.parsing import parse_skill, read_skill


def rows(file):
    with lzma.open(file, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def generated():
    """2,000 skills of about 10 kB, with words as unevenly frequent as a language's, and a request for 400 of them."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 9))) for _ in range(30_000)]
    weights = list(itertools.accumulate(1 / (rank + 20) for rank in range(len(words))))

    def prose(count):
        return rng.choices(words, cum_weights=weights, k=count)

    skills, requests = {}, []
    for number in range(2000):
        name, description, body = f"skill-{number}", prose(50), prose(1400)
        skills[name] = f"---\nname: {name}\ndescription: {' '.join(description)}\nlicense: MIT\n---\n{' '.join(body)}\n"
        requests.append({"query": " ".join(rng.sample(description, 2) + body[:3] + prose(20)), "skill": name})
    return skills, requests[:400]


def from_corpus(folder):
    """The corpus skills that follow the specification, so that no rival is timed on a file that it skips."""
    skills = {}
    for row in rows(Path(folder, "skills.jsonl.xz")):
        skill, diagnostics = parse_skill(row["text"].encode(), Path(row["repo"], row["path"]))
        if skill and not diagnostics and row["text"].startswith("---\n"):
            skills.setdefault(skill.name, row["text"])
    order = random.Random(0).sample(sorted(skills), len(skills))
    return {name: skills[name] for name in order}, rows(Path(folder, "queries.jsonl.xz"))


def write_library(skills, size, folder):
    """One folder for each skill. Past the number there are, they repeat under new names."""
    names = list(skills)
    for number in range(size):
        original = names[number % len(names)]
        name = original if number < len(names) else f"{original[:56].rstrip('-')}-{number}"
        (folder / name).mkdir(parents=True)
        text = re.sub(r"(?m)^name:.*$", f"name: {name}", skills[original], count=1)
        (folder / name / "SKILL.md").write_text(text, encoding="utf-8")
    return folder


def write_corpus(corpus, folder):
    """Every corpus file, unchanged and in its own place. Returns each folder's expected description."""
    expected = {}
    for row in rows(Path(corpus, "skills.jsonl.xz")):
        file = folder / row["repo"] / row["path"]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(row["text"].encode())
        expected[file.parent] = row["description"]
    return expected


def held_out(folder):
    """The first three prompts of each `evals/evals.json` below `folder`, less those that name their skill."""
    requests = {}
    for file in sorted(Path(folder).rglob("evals/evals.json")):
        skill, _ = read_skill(file.parent.parent / "SKILL.md")
        content = json.loads(file.read_text(encoding="utf-8"))
        cases = content.get("evals", []) if isinstance(content, dict) else content
        if skill is None or skill.user_only:
            continue
        prompts = [case["prompt"] for case in cases if "prompt" in case and case.get("should_trigger", True)]
        for prompt in [prompt for prompt in prompts if skill.name.lower() not in prompt.lower()][:3]:
            requests.setdefault(prompt, skill.name)
    return [{"query": query, "skill": name} for query, name in requests.items()]


def copy_skill_files(source, folder):
    """Copy each `SKILL.md` below `source` to the same place below `folder`."""
    for file in Path(source).rglob("SKILL.md"):
        copy = folder / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())
