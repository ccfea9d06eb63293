"""Plots of a stream, of tracks and of a study. Each takes a path to write to."""
