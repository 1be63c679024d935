"""Runs benchmarks/benchmark_commands.py."""

from launch import benchmark

benchmark(__file__)
