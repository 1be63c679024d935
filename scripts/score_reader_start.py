"""Runs benchmarks/score_reader_start.py."""

from launch import benchmark

benchmark(__file__)
