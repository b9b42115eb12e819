"""What the model and the log get when a code skill's function raises."""

import socket
import threading
import urllib.request

import aiohttp
import httpx
import pytest
import requests

from langchain_agent_skills import Skill, SkillToolkit
from langchain_agent_skills.errors import SkillError
from tests.sources.helpers import WebServer
from tests.support import use

KEY = "k3y0123456789"


@pytest.fixture(scope="module")
def hosts():
    """A server that answers 403, and a port of ours on which nothing listens."""
    with WebServer() as server, socket.socket() as closed, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        closed.bind(("127.0.0.1", 0))
        server.status = 403
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}", f"127.0.0.1:{closed.getsockname()[1]}"
        server.shutdown()


async def with_httpx(url):
    httpx.get(url, verify=False).raise_for_status()  # plain HTTP: loading certificates would only take time


async def with_requests(url):
    requests.get(url).raise_for_status()


async def with_urllib(url):
    try:
        urllib.request.urlopen(url)
    except urllib.error.HTTPError as error:
        error.close()
        raise


async def with_aiohttp(url):
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await session.get(url)


CLIENTS = [with_httpx, with_requests, with_urllib, with_aiohttp]


def told(get, url, wrap=None):
    """Return what the model reads of a script, and of a resource, that make this request."""

    async def fetch():
        try:
            await get(url)
        except Exception as error:
            if wrap:
                raise wrap(error) from None
            raise

    skill = Skill("weather", "Gives the forecast.")
    skill.script(fetch)
    skill.resource(fetch, name="today")
    toolkit = SkillToolkit(skill)
    ran = use(toolkit, "run_skill_script", skill_name="weather", script_name="fetch")
    read = use(toolkit, "read_skill_resource", skill_name="weather", resource_name="today")
    assert ran.status == read.status == "error"
    return f"{ran.text}\n{read.text}"


@pytest.mark.parametrize("get", CLIENTS)
def test_no_part_of_a_url_reaches_the_model(hosts, get):
    refusing, closed = hosts
    assert told(get, f"http://{refusing}/bot{KEY}/v1?key={KEY}").count("status 403") == 2
    for url in (f"http://{closed}/bot{KEY}/", f"http://{refusing}/?q=a b&key={KEY}", f"/bot{KEY}/"):
        assert KEY not in told(get, url)
    if get is not with_urllib:  # which would take the login for part of a name to look up
        assert KEY not in told(get, f"http://ann:{KEY}@{refusing}/")


@pytest.mark.parametrize("get", CLIENTS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda error: RuntimeError(f"No forecast: {error!r}"),
        lambda error: ExceptionGroup(str(error), [error]),
        lambda error: SkillError(f"No forecast: {error}"),
        lambda error: SkillError(f"No forecast: {error!r}"),
    ],
)
def test_nor_through_an_error_that_quotes_it(hosts, get, wrap):
    for host in hosts:
        assert KEY not in told(get, f"http://{host}/bot{KEY}/", wrap)


def test_the_log_keeps_the_whole_error(hosts, caplog):
    told(with_requests, f"http://{hosts[0]}/?key={KEY}")
    assert f"Forbidden for url: http://{hosts[0]}/?key={KEY}" in caplog.text


def test_the_application_chooses_the_words_with_a_skill_error(hosts):
    advice = "Sign in at https://example.com/login."
    text = told(with_httpx, f"http://{hosts[0]}/{KEY}", lambda e: SkillError(f"{e.request.url} refused. {advice}"))
    assert (advice in text, KEY in text) == (True, False)


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No such city. Did you mean Oslo?", "No such city. Did you mean Oslo?"),
        (f"Got 500 from https://example.com/a b/{KEY}", "Got 500 from [a URL, left out]"),
        (f"Gave up with url: /bot{KEY}/send", "Gave up with [a URL, left out]"),
        (f"GET /v1?key={KEY} failed", "GET [a URL, left out]"),
    ],
)
def test_any_other_error_is_told_up_to_its_first_url(message, shown):
    async def fail(url):
        raise ValueError(message)

    assert told(fail, "").splitlines()[0] == f"Error: fetch raised ValueError: {shown}"
