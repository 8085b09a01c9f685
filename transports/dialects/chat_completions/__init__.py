"""OpenAI's Chat Completions API. The caller keeps the history, and no chat is stored."""
