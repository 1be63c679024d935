"""Runs benchmarks/score_related.py."""

from launch import benchmark

benchmark(__file__)
