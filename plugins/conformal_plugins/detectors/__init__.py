"""Rivals, for studies."""
