"""Runs benchmarks/benchmark_labelling.py."""

from launch import benchmark

benchmark(__file__)
