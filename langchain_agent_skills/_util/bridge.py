"""The core is async. Sync callers cross one bridge to it, and users' plain functions go to a thread."""

import asyncio
import contextlib
import functools
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from langchain_agent_skills.errors import ConfigurationError

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
_BRIDGE = "skills-bridge"
_starting = threading.Lock()
_inline = ContextVar("inline", default=False)
_loop_free: set[Callable[..., Any]] = set()


async def call_maybe_async(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call any function, sync or async, without blocking an event loop."""
    if _inline.get() or inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        result = function(*args, **kwargs)
    else:
        result = await asyncio.to_thread(_without_stop_iteration, function, *args, **kwargs)
    if not inspect.isawaitable(result):
        return result
    needs_loop = getattr(function, "__func__", None) not in _loop_free
    return run_sync(_awaited(result)) if needs_loop and _inline.get() else await result


def loop_free(method: F) -> F:
    """Mark an async method that waits only through `call`, and so can run with no event loop."""
    _loop_free.add(method)
    return method


def run_inline(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that waits only through `call` on this thread.

    Waking the bridge's thread would take longer than everything else that we do for a model call.
    """
    token = _inline.set(True)
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return cast(T, finished.value)
    finally:
        _inline.reset(token)
    raise RuntimeError(f"{coroutine} waited for an event loop without going through `call`.")


def _without_stop_iteration(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # a future cannot hold it, and would never finish
        raise RuntimeError("StopIteration: `next` found nothing") from error


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on the long-lived loop, with the caller's context variables, and wait for it."""
    with _starting:
        loop = _bridge(os.getpid())
    if on_bridge():
        coroutine.close()
        raise ConfigurationError("An async function called a sync method of the toolkit. Await its async twin.")
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def run() -> None:
        _inline.set(False)
        try:
            outcome.set_result(await coroutine)
        except BaseException as error:  # even SystemExit belongs to the caller, and must not stop the loop
            outcome.set_exception(error)

    earlier_interrupt = _main_thread_interrupt()
    try:
        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(run())))
        while not outcome.done():
            with contextlib.suppress(TimeoutError):
                outcome.exception(0.1)
            if _main_thread_interrupt() not in (None, earlier_interrupt):
                raise KeyboardInterrupt
    except BaseException:
        loop.call_soon_threadsafe(lambda: [task.cancel() for task in tasks])
        wait([outcome], timeout=5)
        raise
    return outcome.result()


def on_bridge() -> bool:
    """Whether this async code is running for a sync caller."""
    return threading.current_thread().name == _BRIDGE


def _main_thread_interrupt() -> BaseException | None:
    """Ctrl-C reaches only the main thread, which LangGraph then makes wait for the threads that run tools."""
    handled: Any = sys._current_exceptions().get(threading.main_thread().ident or 0)
    error = handled[1] if isinstance(handled, tuple) else handled  # a tuple before Python 3.12
    return error if isinstance(error, KeyboardInterrupt) else None


@functools.cache
def _bridge(pid: int) -> asyncio.AbstractEventLoop:
    """One loop per process id, because a fork does not copy its thread."""
    loop = asyncio.new_event_loop()
    # A user's function may hold a thread while it calls back into the toolkit, so a small pool could deadlock.
    loop.set_default_executor(ThreadPoolExecutor(max_workers=512, thread_name_prefix="skills"))
    threading.Thread(target=loop.run_forever, name=_BRIDGE, daemon=True).start()
    return loop
