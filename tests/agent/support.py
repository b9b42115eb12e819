"""What the tests of conversations share."""

from itertools import pairwise

from langchain_core.tools import tool

from langchain_agent_skills import SkillSource


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"Refunded {order}."


class Shelf(SkillSource):
    """A library that a test changes between turns."""

    def __init__(self, *skills):
        self.skills = {skill.name: skill for skill in skills}

    def put(self, *skills):
        self.skills.update({skill.name: skill for skill in skills})

    async def get_skills(self, runtime):
        return list(self.skills.values())


def everything(sent):
    return "\n".join(message.text for message in sent.messages)


def assert_only_grows(inputs):
    for earlier, later in pairwise(inputs):
        assert later.tools == earlier.tools
        assert [m.content for m in later.messages[: len(earlier.messages)]] == [m.content for m in earlier.messages]
