"""Ask a real model the same requests with and without a system prompt, and count its right answers.

Each result is saved with its whole transcript as it comes, and is not asked for again. So a run can be stopped and
resumed. Tune prompts on the `tuning` set only, and report the other. Both sets use the same eight skills.

A request that needs no skill is right only if the model answers it with no tool call.
"""

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.model.agent import SYSTEM_PROMPTS
from benchmarks.model.recorder import Recorder

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
REQUESTS = [json.loads(line) for line in (HERE / "requests.jsonl").read_text("utf-8").splitlines()]
KINDS = ("script", "resource", "instructions", "none")


def parse_options(argv):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.model", description=__doc__)
    parser.add_argument("--base-url", default=os.getenv("OPENAI_BASE_URL"), help="default: OPENAI_BASE_URL")
    parser.add_argument("--model", default=os.getenv("OPENAI_MODEL", "local"), help="default: OPENAI_MODEL")
    parser.add_argument("--setups", nargs="+", choices=list(SYSTEM_PROMPTS), default=list(SYSTEM_PROMPTS))
    parser.add_argument("--set", choices=["tuning", "reported", "both"], default="reported")
    parser.add_argument("--only", nargs="+", metavar="ID", help="these requests or skills, from either set")
    parser.add_argument("--max-calls", type=int, default=5, help="model calls for one request (default: 5)")
    parser.add_argument("--output", type=Path, default=Path(".bench-model"), help="the folder for results")
    parser.add_argument("--again", action="store_true", help="replace saved results, as after a change to the code")
    parser.add_argument("--report", action="store_true", help="print the saved results, and ask nothing")
    options = parser.parse_args(argv)
    if not options.base_url and not options.report:
        parser.error("give --base-url, or set OPENAI_BASE_URL, to an OpenAI-compatible endpoint")
    if unknown := set(options.only or ()) - {request[key] for request in REQUESTS for key in ("id", "skill")}:
        parser.error(f"there is no request or skill named {', '.join(sorted(unknown))}")
    return options


def is_right(reply, answer):
    """Whether the reply holds the answer as a whole word or number. Thousands may be grouped."""
    reply = re.sub(r"(?<=\d),(?=\d{3})", "", reply)
    return re.search(rf"(?<![0-9a-z])(?<!\d\.){re.escape(answer)}(?![0-9a-z]|\.\d)", reply, re.IGNORECASE) is not None


@contextlib.contextmanager
def agent_process(setup, url, model):
    """Start the agent on a fresh copy of the skills, with none of the answers beside them."""
    # Paths reach the prompts. A fixed one is as easy to copy as a user's, and makes greedy runs repeat.
    folder = Path(tempfile.gettempdir(), "bench-model").resolve()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    shutil.copytree(HERE / "skills", folder / "skills")
    command = [sys.executable, HERE / "agent.py", setup, folder, url, model]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    environment |= {"PYTHONPATH": str(ROOT), "LANGCHAIN_AGENT_SKILLS_CACHE": str(folder / "cache")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
        yield process
    shutil.rmtree(folder, ignore_errors=True)


def ask(process, recorder, request):
    recorder.begin()
    print(json.dumps(request["request"]), file=process.stdin, flush=True)
    line = process.stdout.readline()
    if recorder.outage or not line:
        sys.exit(f"Stopped at {request['id']}: {recorder.outage or 'the agent ended'}. Run it again to resume.")
    outcome = json.loads(line)
    usages = [call["response"].get("usage") or {} for call in recorder.calls]
    is_needless_call = request["kind"] == "none" and len(recorder.calls) > 1
    return {
        **request,
        **outcome,
        "right": is_right(outcome["reply"], request["answer"]) and not is_needless_call,
        "calls": len(recorder.calls),
        "tokens": sum(usage.get("total_tokens", 0) for usage in usages),
        "seconds": sum(call["seconds"] for call in recorder.calls),
        "transcript": recorder.calls,
    }


def result_file(options, setup, request):
    setting = re.sub(r"[^\w.-]", "_", f"{options.model}-{options.max_calls}-calls")
    return options.output / setting / setup / f"{request['id']}.json"


def run(options, setup, requests):
    """One setup at a time, so that an endpoint which keeps its last prompt reads each system prompt once."""
    waiting = [request for request in requests if options.again or not result_file(options, setup, request).exists()]
    if not waiting:
        return
    with (
        Recorder(options.base_url, os.getenv("OPENAI_API_KEY", "unused"), options.max_calls) as recorder,
        agent_process(setup, recorder.url, options.model) as process,
    ):
        for request in waiting:
            result = ask(process, recorder, request)
            file = result_file(options, setup, request)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.with_suffix(".part").write_text(json.dumps(result, ensure_ascii=False, indent=1), "utf-8")
            file.with_suffix(".part").replace(file)
            verdict = "right" if result["right"] else "WRONG"
            said = " ".join((result["error"] or result["reply"]).split())[:80]
            line = f"{setup} {request['id']}: {verdict}, {result['calls']} calls, {result['seconds']:.0f} s: {said!r}"
            print(line, file=sys.stderr, flush=True)


def report(options, requests):
    print("| Setup | Right | Scripts | Resources | Instructions | No skill | In Chinese | Calls | Tokens | Seconds |")
    print("|---" * 10 + "|")
    for setup in options.setups:
        files = [result_file(options, setup, request) for request in requests]
        results = [json.loads(file.read_text("utf-8")) for file in files if file.exists()]
        if not results:
            continue
        groups = [results, *([result for result in results if result["kind"] == kind] for kind in KINDS)]
        groups.append([result for result in results if not result["request"].isascii()])
        scores = [f"{sum(result['right'] for result in group)} of {len(group)}" for group in groups]
        means = [sum(result[key] for result in results) / len(results) for key in ("calls", "tokens", "seconds")]
        print(f"| {setup} | {' | '.join(scores)} | {means[0]:.1f} | {means[1]:,.0f} | {means[2]:.1f} |")
    print(f"\nCalls, tokens and the model's seconds are means for a request. Transcripts are in {options.output}.")


def main(argv=None):
    options = parse_options(argv)
    if options.only:
        requests = [request for request in REQUESTS if {request["id"], request["skill"]} & set(options.only)]
    else:
        requests = [request for request in REQUESTS if options.set in (request["set"], "both")]
    for setup in [] if options.report else options.setups:
        run(options, setup, requests)
    report(options, requests)


if __name__ == "__main__":
    main()
