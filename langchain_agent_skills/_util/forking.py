"""Python 3.11 gives each `functools.cached_property` one lock, which a fork can leave held for good."""

import functools
import os
import sys
import threading

_PACKAGE = __name__.partition(".")[0]


def free_cached_properties_after_a_fork() -> None:
    """Free those locks in each forked child, for the classes that this package defines or imports."""
    if sys.version_info < (3, 12) and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_free_locks)


def _free_locks() -> None:
    modules = [module for name, module in sys.modules.items() if name.startswith(_PACKAGE)]
    classes = {each for module in modules for each in vars(module).values() if issubclass(type(each), type)}
    for base in {base for each in classes for base in each.__mro__}:
        for member in vars(base).values():
            if type(member) is functools.cached_property:
                vars(member)["lock"] = threading.RLock()
