"""Hearing from the operating system that something below a folder changed."""

import threading
import weakref
from collections.abc import Sequence


class Watcher:
    """Watches `paths` on a thread, for as long as this object lives. Making one blocks until the watch is set."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._changed, stop, ready = threading.Event(), threading.Event(), threading.Event()
        self._thread = threading.Thread(target=_watch, args=(paths, self._changed, stop, ready), daemon=True)
        self._thread.start()
        weakref.finalize(self, _stop, self._thread, stop)
        ready.wait()

    @property
    def is_quiet(self) -> bool:
        """Whether nothing has changed since `reset`. A watch that failed, or was lost in a fork, is never quiet."""
        return self._thread.is_alive() and not self._changed.is_set()

    def reset(self) -> None:
        self._changed.clear()


def _watch(paths: Sequence[str], changed: threading.Event, stop: threading.Event, ready: threading.Event) -> None:
    import watchfiles

    try:
        for changes in watchfiles.watch(
            *paths,
            watch_filter=None,
            debounce=200,
            rust_timeout=50,
            yield_on_timeout=True,
            stop_event=stop,
            ignore_permission_denied=True,
        ):
            if changes:
                changed.set()
            ready.set()
    except (OSError, RuntimeError):
        return  # out of watches, say: the source then compares time stamps instead
    finally:
        changed.set()
        ready.set()


def _stop(thread: threading.Thread, stop: threading.Event) -> None:
    stop.set()
    if thread is not threading.current_thread():
        thread.join()  # native code that outlives the interpreter aborts the process
