"""Runs benchmarks/benchmark.py."""

from launch import benchmark

benchmark(__file__)
