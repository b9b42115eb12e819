"""The core is async. Sync callers cross one bridge to it, and users' plain functions go to a thread."""

import asyncio
import gc
import inspect
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
_CTRL_C_CHECK_SECONDS = 0.1
_CLEAN_UP_SECONDS = 5
# A user's function may hold a thread while it calls back into the toolkit, so a small pool could deadlock.
_MAX_THREADS = 2048


async def call_maybe_async(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call any function, sync or async, without blocking the event loop."""
    if inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        return await function(*args, **kwargs)
    result = await asyncio.to_thread(_without_stop_iteration, function, *args, **kwargs)
    if inspect.isawaitable(result):
        return await result
    return result


def _without_stop_iteration(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # a future cannot hold it, and would never finish
        raise RuntimeError("StopIteration: `next` found nothing") from error


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` on a long-lived event loop, with the caller's context variables, and wait for it.

    The loop lasts because users' async clients stay tied to the loop that first used them.
    """
    depth = _current_depth()
    with _starting:
        if depth == len(_bridges):
            _bridges.append(_Bridge())
    return _bridges[depth].run(coroutine)


def has_sync_caller() -> bool:
    """Tell whether this async code runs on behalf of `run_sync`."""
    return _current_depth() > 0


def _current_depth() -> int:
    """Count the bridges that wait for this code. One cannot wait for itself, so a nested call takes the next."""
    with suppress(RuntimeError, ValueError):  # no loop is running, or not one of ours
        return [bridge.loop for bridge in _bridges].index(asyncio.get_running_loop()) + 1
    return 0


class _Bridge:
    """An event loop on a thread of its own."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.loop.set_default_executor(ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="skills"))
        self._tasks: dict[Future[Any], asyncio.Task[None]] = {}
        self._is_watching = False
        self._stopped_by_ctrl_c: set[Future[Any]] = set()
        threading.Thread(target=self.loop.run_forever, name="skills-bridge", daemon=True).start()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        outcome: Future[T] = Future()
        try:
            self.loop.call_soon_threadsafe(self._start, coroutine, outcome)
            outcome.exception()
        except BaseException:  # Ctrl-C in this very thread
            self.loop.call_soon_threadsafe(self._cancel, outcome)
            wait([outcome], _CLEAN_UP_SECONDS)
            raise
        return outcome.result()

    def _start(self, coroutine: Coroutine[Any, Any, T], outcome: Future[T]) -> None:
        self._tasks[outcome] = self.loop.create_task(self._settle(coroutine, outcome))
        if not self._is_watching:
            self._is_watching = True
            self.loop.call_later(_CTRL_C_CHECK_SECONDS, self._watch_for_ctrl_c)

    async def _settle(self, coroutine: Coroutine[Any, Any, T], outcome: Future[T]) -> None:
        try:
            outcome.set_result(await coroutine)
        except BaseException as error:  # even SystemExit belongs to the caller, and must not stop the loop
            outcome.set_exception(KeyboardInterrupt() if outcome in self._stopped_by_ctrl_c else error)
        finally:
            del self._tasks[outcome]
            self._stopped_by_ctrl_c.discard(outcome)

    def _cancel(self, outcome: Future[Any]) -> None:
        if outcome in self._tasks:
            # Queued behind the task's first step, because a task cancelled before that would never settle.
            self.loop.call_soon(self._tasks[outcome].cancel)

    def _watch_for_ctrl_c(self) -> None:
        """Ctrl-C reaches only the main thread, which LangGraph then makes wait for the threads that run tools.

        Nothing tells those threads, so without this look a sync agent's script would run on to its end or timeout.
        A signal handler cannot replace it: only the main thread may set one, and it belongs to the application.
        One watcher serves every caller, so waiting costs the same for five hundred as for one.
        """
        if _is_unwinding_from_ctrl_c():
            for outcome in self._tasks.keys() - self._stopped_by_ctrl_c:
                self._stopped_by_ctrl_c.add(outcome)
                self._cancel(outcome)
        self._is_watching = bool(self._tasks)
        if self._is_watching:
            self.loop.call_later(_CTRL_C_CHECK_SECONDS, self._watch_for_ctrl_c)


def _is_unwinding_from_ctrl_c() -> bool:
    """Tell whether the main thread has had a Ctrl-C, and is waiting for other threads before it can raise it."""
    main = threading.main_thread().ident or 0
    error: Any = _exceptions_being_handled().get(main)
    if isinstance(error, tuple):  # before Python 3.12
        error = error[1]
    if not isinstance(error, KeyboardInterrupt) or error.__traceback__ is None:
        return False
    # Once the application has caught it, the calls that its handler makes must run.
    caught_in = error.__traceback__.tb_frame.f_globals.get("__name__", "")
    return str(caught_in).startswith(("langgraph.", "langchain_core."))


def _exceptions_being_handled() -> dict[int, Any]:
    # Python 3.11 holds the lock on its list of threads here, and deadlocks if a garbage collection starts meanwhile.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return sys._current_exceptions()
    finally:
        if was_collecting:
            gc.enable()


_starting = threading.Lock()
_bridges: list[_Bridge] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_bridges.clear)  # a fork copies no thread
