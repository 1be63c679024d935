"""Runs benchmarks/benchmark_corpus.py."""

from launch import benchmark

benchmark(__file__)
