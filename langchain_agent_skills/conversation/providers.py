"""What one model's provider takes. No provider's package is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain.chat_models import init_chat_model
from langchain_core.runnables import RunnableConfig, RunnableWithFallbacks, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import merge_configs
from langchain_core.runnables.configurable import DynamicRunnable

_ROOT_COMBINATORS = {"oneOf", "anyOf", "allOf"}


@dataclass(frozen=True)
class Provider:
    """The traits of a chat model that decide the form of a request."""

    profile: Mapping[str, Any]
    is_anthropic: bool
    is_openai: bool
    is_chat_completions: bool
    """OpenAI's older API, which other servers copy."""
    is_bedrock_converse: bool

    @property
    def sees_images(self) -> bool:
        """Whether the model may be sent images. If its profile does not say, the endpoint's answer decides."""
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
    """Read the traits of a chat model. One with fallbacks has only what all of its models have."""
    models = _models_behind(model, ensure_config())
    each = [_traits_of(one) for one in models]
    # Where the next call may go to another model, a block in the history could be one that it refuses.
    is_fixed = models[0] is (model.bound if isinstance(model, RunnableBindingBase) else model)
    profile = _shared([provider.profile for provider in each])
    return Provider(
        profile=profile if is_fixed else profile | {"mid_conversation_tools": False},
        is_anthropic=all(provider.is_anthropic for provider in each),
        is_openai=all(provider.is_openai for provider in each),
        is_chat_completions=any(provider.is_chat_completions for provider in each),
        is_bedrock_converse=any(provider.is_bedrock_converse for provider in each),
    )


def _models_behind(model: Any, config: RunnableConfig) -> list[Any]:
    """Return the chat models that may answer a call with this config."""
    if isinstance(model, RunnableWithFallbacks):
        return [found for runnable in model.runnables for found in _models_behind(runnable, config)]
    if isinstance(model, DynamicRunnable):
        # `bind_tools` goes to the default, unless the config was bound first. So either may answer.
        return _models_behind(*model.prepare(config)) + _models_behind(model.default, config)
    if isinstance(model, RunnableBindingBase):
        return _models_behind(model.bound, merge_configs(model.config, config))
    if type(model).__module__ == init_chat_model.__module__:  # its configurable model, whose class is private
        chosen = getattr(model.with_config(configurable=config.get("configurable", {})), "bound", None)
        return [model] if chosen is None else _models_behind(chosen, config)
    return [model]


def _traits_of(model: Any) -> Provider:
    packages = {base.__module__.partition(".")[0] for base in type(model).__mro__}
    classes = {base.__name__ for base in type(model).__mro__}
    is_openai, is_anthropic = "langchain_openai" in packages, "langchain_anthropic" in packages
    profile = dict(getattr(model, "profile", None) or {})
    if profile.get("image_inputs") is False:  # the profiles of text-only models often name no other input
        profile = dict.fromkeys(("pdf_inputs", "audio_inputs", "video_inputs"), False) | profile
    if is_anthropic and "langchain_aws" in packages:  # Bedrock lacks that beta, whatever the profile says
        profile["mid_conversation_tools"] = False
    return Provider(
        profile=profile,
        is_anthropic=is_anthropic,
        is_openai=is_openai,
        is_chat_completions=is_openai and not getattr(model, "use_responses_api", False),
        is_bedrock_converse="ChatBedrockConverse" in classes or bool(getattr(model, "beta_use_converse_api", False)),
    )


def _shared(profiles: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return what all the profiles agree on, and each "no" that any of them says."""
    agreed = {key: value for key, value in profiles[0].items() if all(other.get(key) == value for other in profiles)}
    denied = {key: False for profile in profiles for key, value in profile.items() if value is False}
    return agreed | denied
