"""The tool `search_skills`."""

from pydantic import Field

from langchain_agent_skills import prompts
from langchain_agent_skills.thread import Caller
from langchain_agent_skills.tools.spec import Parameters, Reply, ToolSpec

_SEARCH_PAGE = 8
_DESCRIPTION_WIDTH = 1200


class SearchParameters(Parameters):
    """What `search_skills` takes."""

    query: str = Field(description=prompts.tools.QUERY)


async def _search(caller: Caller, parameters: SearchParameters) -> Reply:
    catalog = caller.config.catalog
    skills = await catalog.search.find(caller.listing, parameters.query, _SEARCH_PAGE)
    # A name may consist of words too common to index, and no skill may be out of reach.
    named = caller.listing.for_model.get(parameters.query.strip())
    if named:
        skills = list(dict.fromkeys([named, *skills]))[:_SEARCH_PAGE]
    text = prompts.catalog.entries(skills, _DESCRIPTION_WIDTH) or prompts.news.no_match(
        catalog.describe(caller.listing).language
    )
    return text, {"skills": [skill.name for skill in skills]}


SEARCH = ToolSpec("search_skills", prompts.tools.SEARCH, SearchParameters, _search)
