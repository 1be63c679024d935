"""Runs benchmarks/score_zero_shot.py."""

from launch import benchmark

benchmark(__file__)
