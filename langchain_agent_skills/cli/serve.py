"""`serve`: skills over MCP."""

import socket
from typing import Annotated

import typer

from langchain_agent_skills.cli.options import Sources, open_toolkit
from langchain_agent_skills.cli.terminal import note
from langchain_agent_skills.sources import create_mcp_server


def serve(
    sources: Sources = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Serve HTTP on loopback, not stdio.")] = None,
) -> None:
    """Serve the skills to MCP clients. No script is run."""
    server = create_mcp_server(open_toolkit(sources).source)
    if port is None:
        server.run("stdio")
    else:
        socket.create_server(("127.0.0.1", port)).close()  # a port in use fails here, in one line
        note(f"Serving at http://127.0.0.1:{port}/mcp")
        server.run("streamable-http", host="127.0.0.1", port=port)
