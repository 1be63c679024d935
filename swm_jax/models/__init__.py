"""What computes effects and weights: trained networks, a zero-shot reader, or a prompted LLM."""
