"""A LangGraph graph as a handler."""
