"""The frame protocol that WebSocket and stdio share. docs/protocol.md specifies it."""
