"""Choosing a chat model, and putting its failures in one line."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

from langchain_agent_skills.errors import ConfigurationError, SkillError
from langchain_agent_skills.models import default_base_url, default_model, is_configured, openai_model
from langchain_agent_skills.sources import public_url

ModelName = Annotated[str | None, typer.Option("--model", help="An OpenAI-compatible model, or provider:model.")]
BaseUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible endpoint. Default: OPENAI_BASE_URL.")]


def endpoint(base_url: str | None = None) -> str:
    """Where OpenAI-compatible requests go, without any credentials."""
    url = base_url or default_base_url()
    return public_url(url) if url else "OpenAI"


def open_model(name: str | None = None, base_url: str | None = None) -> tuple[BaseChatModel, str]:
    """Return the model, and what to call it."""
    # With an endpoint given, a colon is part of the name, as in `qwen3:8b`.
    if name and ":" in name and not name.startswith("openai:") and not base_url:
        with failures_of(name):
            return init_chat_model(name), name
    if not base_url and not is_configured():
        raise ConfigurationError("No model is set up. Set OPENAI_API_KEY, or OPENAI_BASE_URL for a local endpoint.")
    label = f"{(name or default_model()).removeprefix('openai:')} at {endpoint(base_url)}"
    with failures_of(label):
        return openai_model(name, base_url), label


@contextmanager
def failures_of(label: str) -> Iterator[None]:
    """Each provider has exceptions of its own, and some quote the key."""
    try:
        yield
    except (SkillError, BrokenPipeError, typer.Abort):
        raise
    except Exception as error:
        message = str(error)
        for name, value in os.environ.items():
            if name.endswith(("_KEY", "_TOKEN")) and len(value.strip()) >= 8:
                message = message.replace(value.strip(), "[secret]")
        raise SkillError(f"The model {label} failed: {type(error).__name__}: {message[:500]}") from error
