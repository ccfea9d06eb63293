"""Saved state: the archive, its values, and the migrations between formats."""
