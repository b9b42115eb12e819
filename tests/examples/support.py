import os

_SERVICES = ("OPENAI_", "LANGSMITH_", "LANGGRAPH_", "LANGCHAIN_API", "LANGCHAIN_TRACING", "OTEL_", "DD_", "LSD_")


def offline_environment():
    """This process's environment, less anything that would send an example to a model or a tracing service."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_SERVICES)}
    return kept | {"LANGSMITH_TRACING": "false"}
