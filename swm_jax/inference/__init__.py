"""Forecasts and simulations from finished models."""
