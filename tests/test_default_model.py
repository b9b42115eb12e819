import re
from pathlib import Path

from langchain_openai import ChatOpenAI

from langchain_agent_skills.models import DEFAULT_MODEL

ROOT = Path(__file__).parent.parent


def test_the_default_model_has_a_profile_and_calls_tools():
    # langchain-openai drops the profile of a model that has been shut down.
    assert ChatOpenAI(model=DEFAULT_MODEL, api_key="unused").profile["tool_calling"]


def test_examples_name_no_other_model_of_openai():
    patterns = ("README*.md", "docs/*.md", "examples/*/*.*", "notebooks/*.py", "langchain_agent_skills/**/*.py")
    texts = [file.read_text("utf-8") for pattern in patterns for file in ROOT.glob(pattern)]
    assert {name for text in texts for name in re.findall(r"gpt-\d[\w.-]*\w", text)} == {DEFAULT_MODEL}
