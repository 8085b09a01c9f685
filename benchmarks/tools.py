"""The five tools that every Python server under test has."""

INSTRUCTIONS = "Answer briefly."


async def weather(city: str) -> dict:
    """Give a city's weather."""
    return {"city": city}


async def search(query: str, limit: int = 5) -> dict:
    """Search the notes."""
    return {"query": query, "limit": limit}


async def add(a: float, b: float) -> dict:
    """Add two numbers."""
    return {"a": a, "b": b}


async def read_note(name: str) -> dict:
    """Read a note."""
    return {"name": name}


async def save_note(name: str, text: str) -> dict:
    """Save a note."""
    return {"name": name, "text": text}


TOOLS = [weather, search, add, read_note, save_note]
