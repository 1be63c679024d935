"""The teacher, which sees a move and scores its news: through a server, or locally."""
