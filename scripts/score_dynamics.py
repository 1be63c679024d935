"""Runs benchmarks/score_dynamics.py."""

from launch import benchmark

benchmark(__file__)
