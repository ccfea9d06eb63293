"""Tuned accounts of why the capital crossed its threshold. No guarantee rests on them."""
