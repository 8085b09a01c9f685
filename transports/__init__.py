"""SSE, WebSocket rooms and stdio. Import from the subpackages, which load only what they need."""
