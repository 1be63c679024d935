"""The parts of the benchmark scripts.

A side is one implementation that is timed: ours, or a peer that is written with transformers. The
sides take turns on the same rounds of work.
"""
