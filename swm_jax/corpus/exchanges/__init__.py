"""Reads what the exchanges' APIs send, for the collectors and the importer. It fetches nothing."""

from swm_jax.corpus.exchanges.replies import ExchangeReply, read_reply

__all__ = ["ExchangeReply", "read_reply"]
