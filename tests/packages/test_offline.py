"""An index that cannot be reached."""

import socket

import httpx
import pytest

from langchain_agent_skills.packages.gateway import downloads
from langchain_agent_skills.packages.gateway.decisions import Unavailable


def test_an_outage_is_found_out_once_and_tried_again_later(monkeypatch):
    monkeypatch.setattr(downloads, "_outages", {})
    tries = []
    with socket.socket() as closed, httpx.Client(trust_env=False, event_hooks={"request": [tries.append]}) as client:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/simple/six/"

        def one_run():
            with pytest.raises(Unavailable):
                downloads.Downloads("index", lambda url: client, lambda url: "").get(url)
            return len(tries)

        assert (one_run(), one_run()) == (1, 1)
        [(host, (since, pause))] = downloads._outages.items()
        downloads._outages[host] = since - pause, pause
        assert (one_run(), one_run()) == (2, 2)
