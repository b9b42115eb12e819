"""Bringing back the instructions that compaction took out of a conversation."""

from collections.abc import Sequence
from typing import Any

import wrapt
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage
from langchain_core.runnables import Runnable, RunnableLambda

from langchain_agent_skills.agent.messages import add_to_system
from langchain_agent_skills.prompts.catalog import escape

_RESTORED = "You loaded these skills earlier in this conversation, and they still apply:"
_OVER_BUDGET = "The instructions of these skills are no longer here. Call load_skill again before using them: {}."


class Restorer:
    """Puts missing instructions into the system message, most recent first, while the budget lasts."""

    def __init__(self, texts: dict[str, str], budget: int) -> None:
        self._texts, self._budget = texts, budget
        self.lost: set[str] = set()

    def __call__(self, messages: Sequence[AnyMessage]) -> list[AnyMessage]:
        present = [str(message.text) for message in messages if message.type != "ai"]
        missing = [name for name, text in self._texts.items() if not any(text in content for content in present)]
        left = self._budget - sum(len(text) for text in self._texts.values() if present and text in present[0])
        restored, lost = [], []
        for name in reversed(missing):
            if name in self.lost:
                continue
            if len(self._texts[name]) <= left:
                left -= len(self._texts[name])
                restored.append(self._texts[name])
            else:
                lost.append(name)
        self.lost.update(lost)
        parts = [_RESTORED, *restored] if restored else []
        parts += [_OVER_BUDGET.format(", ".join(map(escape, lost)))] if lost else []
        return add_to_system(messages, "\n\n".join(parts))


class RestoringModel(wrapt.BaseObjectProxy):  # type: ignore[type-arg]
    """The model itself to all appearances, but it restores once more as it is called.

    Middleware listed after ours compacts the messages when we can no longer see them. Only the model can.
    """

    def __init__(self, model: BaseChatModel, restorer: Restorer) -> None:
        super().__init__(model)
        self._self_restore: Runnable[Any, Any] = RunnableLambda(restorer, name="restore_skills")

    def bind_tools(self, *args: Any, **kwargs: Any) -> Runnable[Any, Any]:
        bound: Runnable[Any, Any] = self.__wrapped__.bind_tools(*args, **kwargs)
        return self._self_restore | bound

    def __ror__(self, other: Any) -> Any:
        return other | self.__wrapped__
