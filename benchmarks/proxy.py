"""What the proxy adds to a request and to a large transfer, beside a direct connection to the same HTTPS server.

Usage: python benchmarks/proxy.py [rounds] [megabytes]

The server is a second process on loopback and the client is curl, so this process holds the proxy alone.
"""

import json
import multiprocessing
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from langchain_agent_skills.sandbox import Policy, Secret
from langchain_agent_skills.sandbox.proxy import open_proxy
from langchain_agent_skills.sandbox.proxy.certificates import Authority
from langchain_agent_skills.skill import Grant
from langchain_agent_skills.skill.grant import make_grant

TARGET_MS = 10
MEGABYTE = random.Random(0).randbytes(1_000_000)
SECRETS = {"tunnelled": None, "with a secret": {"KEY": "sk-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGH"}}


class Handler(BaseHTTPRequestHandler):
    """Takes any upload, and answers `/N` with N megabytes and two bytes."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        left = int(self.headers["Content-Length"] or 0)
        while left:
            left -= len(self.rfile.read(min(left, len(MEGABYTE))))
        megabytes = int(self.path[1:])
        self.send_response(200)
        self.send_header("Content-Length", str(megabytes * len(MEGABYTE) + 2))
        self.end_headers()
        for _ in range(megabytes):
            self.wfile.write(MEGABYTE)
        self.wfile.write(b"ok")

    do_PUT = do_GET

    def log_message(self, *_: object) -> None:
        pass


def curl(env: dict[str, str], *args: str) -> list[dict[str, float]]:
    """Return curl's measurements of each transfer."""
    command = ["curl", "-sSf", "-H", f"Authorization: Bearer {env.get('KEY')}", "-w", "%{stderr}%{json}\n", *args]
    env = {"PATH": os.environ["PATH"], **env}
    done = subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return [json.loads(line) for line in done.stderr.splitlines()]


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def verdict(added: float) -> str:
    return f"{added:+.2f} ms  target +{TARGET_MS}: {'met' if added <= TARGET_MS else 'MISSED'}"


def measure_requests(routes: dict[str, dict[str, str]], url: str, rounds: int) -> None:
    times: dict[str, list[list[float]]] = {name: [] for name in routes}
    for _ in range(rounds):
        for name in random.sample(list(routes), len(routes)):
            times[name].append([each["time_total"] * 1000 for each in curl(routes[name], *[f"{url}/0"] * 3)])
    for label, position in (("new connection", 0), ("kept connection", -1)):
        medians = {name: statistics.median(each[position] for each in samples) for name, samples in times.items()}
        for name, median in medians.items():
            print(f"{label:<16} {name:<14} {median:6.2f} ms  {verdict(median - medians['direct'])}")


def proxy_policy(grant: Grant) -> Policy:
    secrets = {name: Secret(value, grant.hosts) for name, value in grant.proxied_secrets.items()}
    return Policy(hosts=grant.hosts, secrets=secrets)


def measure_first_requests(direct: dict[str, str], entry: str, rounds: int, folder: Path) -> None:
    """Each round has a new proxy, as each run does."""
    grant = make_grant("bench", network=[entry], secrets=SECRETS["with a secret"])
    opening, added = [], []
    for _ in range(rounds):
        start = time.perf_counter()
        with open_proxy(proxy_policy(grant), Path(tempfile.mkdtemp(dir=folder))) as proxy:
            opening.append((time.perf_counter() - start) * 1000)
            [first] = curl(proxy.environment(proxy.listen_on_loopback()), f"https://{entry}/0")
        [bare] = curl(direct, f"https://{entry}/0")
        added.append((first["time_total"] - bare["time_total"]) * 1000)
    print(f"a run's first request, with a secret: {verdict(statistics.median(added))}")
    print(f"opening a run's proxy: {statistics.median(opening):.2f} ms")


def measure_transfers(routes: dict[str, dict[str, str]], url: str, megabytes: int, folder: Path) -> None:
    with (folder / "upload").open("wb") as upload:
        upload.truncate(megabytes * len(MEGABYTE))
    for label, args in (("download", [f"{url}/{megabytes}"]), ("upload", ["-T", upload.name, f"{url}/0"])):
        for name, env in routes.items():
            before = peak_megabytes()
            [transfer] = curl(env, *args)
            assert transfer[f"size_{label}"] >= megabytes * len(MEGABYTE), transfer
            speed, growth = megabytes / transfer["time_total"], peak_megabytes() - before
            print(f"{megabytes} MB {label:<9} {name:<14} {speed:6.0f} MB/s  peak memory {growth:+.1f} MB")


def main(rounds: int = 100, megabytes: int = 100) -> None:
    with ExitStack() as stack:
        folder, authority = Path(stack.enter_context(tempfile.TemporaryDirectory())), Authority()
        (folder / "server.pem").write_bytes(authority.pem)
        os.environ |= {"SSL_CERT_FILE": str(folder / "server.pem"), "SSL_CERT_DIR": str(folder)}
        for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"):
            os.environ.pop(name, None)

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.socket = authority.context_for("127.0.0.1").wrap_socket(server.socket, server_side=True)
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        stack.callback(process.kill)
        entry = f"127.0.0.1:{server.server_port}"

        routes = {"direct": {"CURL_CA_BUNDLE": str(folder / "server.pem")}}
        for name, secrets in SECRETS.items():
            grant = make_grant("bench", network=[entry], secrets=secrets)
            proxy = stack.enter_context(open_proxy(proxy_policy(grant), Path(tempfile.mkdtemp(dir=folder))))
            routes[name] = proxy.environment(proxy.listen_on_loopback())
        measure_requests(routes, f"https://{entry}", rounds)
        measure_first_requests(routes["direct"], entry, rounds, folder)
        measure_transfers(routes, f"https://{entry}", megabytes, folder)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
