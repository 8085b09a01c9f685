"""The AI SDK's UI message stream, and the requests of its `useChat`."""
