"""HTTP, the chat client, and the cache of its answers."""
