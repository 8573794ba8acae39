"""Scores against floors and baselines."""
