"""Scores for tracks and observations."""
