"""Bets against uniform p-values."""
