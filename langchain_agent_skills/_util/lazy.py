"""Exports that cost nothing until they are used."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def on_first_use(package: str, **modules: list[str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`, which imports each of its `modules` when one of its names is asked for."""
    module_of = {name: module for module, names in modules.items() for name in names}

    def get(name: str) -> Any:
        if name not in module_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(importlib.import_module(f"{package}.{module_of[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return get
