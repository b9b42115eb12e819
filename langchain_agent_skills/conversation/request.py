"""A model request that stays whole, whatever the middleware after ours does to it."""

from collections.abc import Callable, Sequence
from dataclasses import InitVar, dataclass, fields
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AnyMessage

Complete = Callable[[ModelRequest[Any]], dict[str, Any]]
"""Returns the fields of a request with our part added, where it lacks."""
_FIELDS = [field.name for field in fields(ModelRequest)]


@dataclass(frozen=True)
class _Completer:
    """How to complete a request, and the messages before and after that was last done."""

    complete: Complete
    plain: Sequence[AnyMessage] = ()
    completed: Sequence[AnyMessage] = ()


@dataclass(init=False)
class _RequestWithCompleter(ModelRequest[Any]):
    # `dataclasses.replace`, and so `override`, hands an `InitVar` to the copy. `dataclasses.fields` does not list it.
    completer: InitVar[Any] = None


class _SelfCompletingRequest(_RequestWithCompleter):
    """Adds our part again after each `override`, `dataclasses.replace` or assignment.

    That is how later middleware replaces the prompt, picks tools, compacts messages and falls back to another model.
    """

    __slots__ = ("completer",)  # so that `ModelRequest(**vars(request))` works
    completer: _Completer

    def __init__(self, *, completer: _Completer | None = None, **values: Any) -> None:
        ModelRequest.__init__(self, **values)
        self.completer = completer or _Completer(lambda request: {})
        self._complete()

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "completer":
            object.__setattr__(self, name, value)
            return
        super().__setattr__(name, value)
        self._complete()

    def _complete(self) -> None:
        completer, values = self.completer, vars(self)  # LangChain warns of plain assignment
        if self.messages == completer.completed:  # another model may need them in another form
            values["messages"] = list(completer.plain)
        plain = self.messages
        values.update(completer.complete(self))
        self.completer = _Completer(completer.complete, plain, list(self.messages))


def completed(request: ModelRequest[Any], complete: Complete) -> ModelRequest[Any]:
    """Return `request` with our part added, now and after every change."""
    return _SelfCompletingRequest(completer=_Completer(complete), **{name: getattr(request, name) for name in _FIELDS})
