"""A small MCP server with a notebook, which mcp_tools.py starts as a child process."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("notebook", log_level="WARNING")
notes = ["Water the plants"]


@server.tool()
def read() -> str:
    """Read all the notes."""
    return "; ".join(notes)


@server.tool()
def add(note: str) -> str:
    """Add a note."""
    notes.append(note)
    return f"There are now {len(notes)} notes."


if __name__ == "__main__":
    server.run()
