"""What one model's provider takes. No provider's package is imported."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_ROOT_COMBINATORS = {"oneOf", "anyOf", "allOf"}


@dataclass(frozen=True)
class Provider:
    """The traits of a chat model that decide the form of a request."""

    profile: Mapping[str, Any]
    is_anthropic: bool
    is_openai: bool
    is_chat_completions: bool
    """OpenAI's older API, which other servers copy."""

    @property
    def sees_images(self) -> bool:
        """Whether the model may be sent images at all."""
        return bool(self.profile.get("image_inputs", True))

    @property
    def takes_images_from_tools(self) -> bool:
        """Whether an image may stay in its tool message. OpenAI's profiles speak for the Responses API alone."""
        return bool(self.profile.get("image_tool_message")) and not self.is_chat_completions

    @property
    def adds_tools_by_block(self) -> bool:
        """Whether a tool can be added in the middle of a conversation."""
        return bool(self.profile.get("mid_conversation_tools")) and (self.is_anthropic or self.is_openai)

    def tool_block(self, definition: dict[str, Any]) -> dict[str, Any] | None:
        """Return the block that adds a tool, or None if the provider has none or would refuse this one."""
        if not self.adds_tools_by_block:
            return None
        if self.is_openai:
            tool = {"type": "function", **definition, "strict": False}
            return {"type": "additional_tools", "role": "developer", "tools": [tool]}
        if _ROOT_COMBINATORS.intersection(definition["parameters"]):
            return None
        tool = dict(definition)
        tool["input_schema"] = tool.pop("parameters")
        return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def provider_of(model: Any) -> Provider:
    """Read the traits of a chat model, or of one that has settings bound to it."""
    model = getattr(model, "bound", model)
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    is_openai = "langchain_openai" in packages
    return Provider(
        profile=getattr(model, "profile", None) or {},
        is_anthropic="langchain_anthropic" in packages,
        is_openai=is_openai,
        is_chat_completions=is_openai and not getattr(model, "use_responses_api", False),
    )
