"""The orchestrator: chats, their runs and their viewers, over the store and bus ports."""
