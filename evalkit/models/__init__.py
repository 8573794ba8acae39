"""Models by content: finding, hashing, caching and asking them, with weights loaded on demand."""
