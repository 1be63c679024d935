"""Runs benchmarks/benchmark_serving.py."""

from launch import benchmark

benchmark(__file__)
