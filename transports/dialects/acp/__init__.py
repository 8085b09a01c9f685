"""The Agent Client Protocol, version 1, which editors such as Zed speak. Needs the `acp` extra."""
