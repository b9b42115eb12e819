"""A model request that stays whole, whatever the middleware after ours does to it."""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware.types import ModelRequest
from langchain_core.messages import AnyMessage

Complete = Callable[[ModelRequest[Any]], dict[str, Any]]
"""Returns the fields of a request with our part added, where it lacks."""


class SelfMendingRequest(ModelRequest[Any]):
    """Adds our part again after each `override`.

    That is how later middleware replaces the prompt, picks tools, compacts messages and falls back to another model.
    """

    _complete: Complete | None = None
    _plain_messages: list[AnyMessage]
    _completed_messages: list[AnyMessage]

    def override(self, **overrides: Any) -> ModelRequest[Any]:
        """Return a copy with these fields replaced, and our part restored."""
        changed = super().override(**overrides)
        if self._complete is None:  # it was copied by `dataclasses.replace`
            return changed
        if changed.messages == self._completed_messages:  # another model may need them in another form
            changed = changed.override(messages=self._plain_messages)
        return completed(changed, self._complete)


def completed(request: ModelRequest[Any], complete: Complete) -> ModelRequest[Any]:
    """Return `request` with our part added, now and after every change."""
    fields = {name: getattr(request, name) for name in ModelRequest.__dataclass_fields__}
    mending = SelfMendingRequest(**fields | complete(request))
    # LangChain warns of plain assignment to a request.
    vars(mending).update(_complete=complete, _plain_messages=request.messages, _completed_messages=[*mending.messages])
    return mending
