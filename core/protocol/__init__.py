"""The UI message stream as pure, synchronous code: chunks, messages and the reducer."""
