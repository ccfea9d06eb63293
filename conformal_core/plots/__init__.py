"""Plots of a stream, of tracks and of a study. Each returns a figure, and may save it."""
