"""Whole journeys, built from the layers below."""
