"""Runs benchmarks/benchmark_markets.py."""

from launch import benchmark

benchmark(__file__)
