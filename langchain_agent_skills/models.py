"""The chat model that the command line, the notebooks and the examples use when none is named."""

import os

from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel

DEFAULT_MODEL = "gpt-6.1-terra"


def default_model() -> str:
    """Return `OPENAI_MODEL`, or else `DEFAULT_MODEL`."""
    return os.getenv("OPENAI_MODEL") or DEFAULT_MODEL


def default_base_url() -> str | None:
    """Return the OpenAI-compatible endpoint that the environment names, if any."""
    return os.getenv("OPENAI_BASE_URL") or os.getenv("OPENAI_API_BASE") or None  # LangChain reads the older name too


def is_configured() -> bool:
    """Tell whether the environment names a key or an endpoint."""
    return bool(os.getenv("OPENAI_API_KEY") or default_base_url())


def openai_model(name: str | None = None, base_url: str | None = None) -> BaseChatModel:
    """Return a client for OpenAI, or for an endpoint that is compatible with it.

    Args:
        name: The model. The default is `default_model()`.
        base_url: The endpoint. The default is `default_base_url()`.
    """
    base_url = base_url or default_base_url()
    key = os.getenv("OPENAI_API_KEY", "").strip() or "unused"  # the client insists on one
    # The client would pick the Responses API by our default's name, and most compatible servers lack that API.
    is_unnamed_elsewhere = base_url and not name and not os.getenv("OPENAI_MODEL")
    return init_chat_model(
        (name or default_model()).removeprefix("openai:"),
        model_provider="openai",
        base_url=base_url,
        api_key=key,
        use_responses_api=False if is_unnamed_elsewhere else None,
    )
