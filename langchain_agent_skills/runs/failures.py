"""What the model is told of an error that a code skill's function raised.

An HTTP client's errors quote the request, and a key may be in any part of that. Nothing tells which part,
so the model gets the kind of error and the status, and the application's log gets the rest.
"""

import re
import traceback

from langchain_agent_skills import prompts
from langchain_agent_skills.errors import SkillError

_HTTP_CLIENTS = {
    *("aiohttp", "h11", "http", "httpcore", "httpcore2", "httpx", "httpx2"),
    *("requests", "urllib", "urllib3", "yarl"),
}
# A word with a scheme or a query, or the label that clients put before a bare path.
_URL = re.compile(r"(?<!\S)\S*(?:://|\?[\w.%-]+=)|\burl[:=]")


def told_to_model(name: str, error: BaseException) -> str:
    """Return what the model reads when the function `name` raises `error`."""
    from_clients = [link for link in _chain(error) if _is_from_a_client(link)]
    if isinstance(error, SkillError):
        return _without_quotes(str(error), from_clients)
    if from_clients:
        cause = from_clients[0]
        return prompts.tools.function_raised(name, error, prompts.tools.request_failed(cause, _status(cause)))
    text = str(error)
    if url := _URL.search(text):  # where a URL ends is not known, since it may hold spaces
        text = text[: url.start()] + prompts.tools.URL_LEFT_OUT
    return prompts.tools.function_raised(name, error, text)


def _without_quotes(text: str, from_clients: list[BaseException]) -> str:
    """Keep the words that the application chose for the model, less what they quote of a client's error."""
    for error in from_clients:
        for quote in filter(None, (repr(error), str(error))):
            text = text.replace(quote, prompts.tools.request_failed(error, _status(error)))
    for error in from_clients:
        for url in _urls(error):
            text = text.replace(url, prompts.tools.URL_LEFT_OUT)
    return text


def _chain(error: BaseException) -> list[BaseException]:
    """Return `error` and all that led to it, outermost first. `raise ... from None` may still quote its context."""
    chain = [error]
    for link in chain:
        members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
        for earlier in (link.__cause__, link.__context__, *members):
            if earlier is not None and not any(earlier is known for known in chain):
                chain.append(earlier)
    return chain


def _is_from_a_client(error: BaseException) -> bool:
    """Tell whether a client defines the error or raised it, as urllib does a `ValueError` for a bad URL."""
    modules = [kind.__module__ for kind in type(error).__mro__]
    modules += [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return any(module.partition(".")[0] in _HTTP_CLIENTS for module in modules)


def _status(error: BaseException) -> int | None:
    status = getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) else None


def _urls(error: BaseException) -> list[str]:
    """Return the URL that the error carries, where each of the clients keeps it."""
    fields = vars(error)  # httpx's `request` raises if there is none
    holders = [fields.get(name) for name in ("request", "_request", "response", "request_info")]
    urls = [fields.get("url"), *(getattr(holder, "url", None) for holder in holders)]
    return [str(url) for url in urls if url and str(url) != "/"]
