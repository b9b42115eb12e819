"""Watching what a model is really sent and really says, past all the middleware after ours."""

import contextlib
import json
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.tracers.context import register_configure_hook


class ModelListener(BaseCallbackHandler):
    """Keeps each prompt, and streamed arguments as they came."""

    run_inline = ignore_chain = ignore_agent = ignore_retriever = ignore_custom_event = True

    def __init__(self) -> None:
        self._prompts: dict[UUID | str, list[BaseMessage]] = {}
        self._streaming: set[UUID] = set()
        self.errors: list[BaseException] = []
        """What models raised before they had written anything."""
        self._ids: dict[Any, str] = {}
        self._pieces: dict[str, list[str]] = {}

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        """Keep the prompt under its run's id."""
        self._prompts[run_id] = messages[0]

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Keep the prompt under its reply's id too, since other middleware makes model calls of its own."""
        for generations in response.generations:
            for generation in generations:
                if isinstance(generation, ChatGeneration) and generation.message.id and run_id in self._prompts:
                    self._prompts[generation.message.id] = self._prompts[run_id]

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Keep the error, unless the endpoint had taken the request."""
        if run_id not in self._streaming:
            self.errors.append(error)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        """Keep the pieces of each call's arguments."""
        self._streaming.add(run_id)
        for piece in getattr(getattr(chunk, "message", None), "tool_call_chunks", ()):
            place = (run_id, piece["index"])
            if piece["id"] and piece["id"] != self._ids.get(place):
                self._ids[place] = piece["id"]
                self._pieces[piece["id"]] = []
            if place in self._ids:
                self._pieces[self._ids[place]].append(piece["args"] or "")

    def prompt_of(self, reply: AIMessage) -> list[BaseMessage] | None:
        """Return the messages that `reply` answers, or None if no model wrote it."""
        return self._prompts.get(reply.id or "")

    def is_cut(self, call_id: str | None) -> bool:
        """Tell whether a streamed call stopped short. LangChain completes its JSON, so it looks whole."""
        arguments = "".join(self._pieces.get(call_id or "", ())).strip()
        try:
            json.JSONDecoder(strict=False).raw_decode(arguments or "{}")
        except ValueError:
            return True
        return False


_listener: ContextVar[ModelListener | None] = ContextVar("skills_model_listener", default=None)
register_configure_hook(_listener, inheritable=False)


@contextlib.contextmanager
def listening() -> Iterator[ModelListener]:
    """Listen to the model calls that are made inside this block."""
    listener = ModelListener()
    token = _listener.set(listener)
    try:
        yield listener
    finally:
        _listener.reset(token)
