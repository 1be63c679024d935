"""Runs benchmarks/score_brief.py."""

from launch import benchmark

benchmark(__file__)
