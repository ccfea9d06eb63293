"""Laws of one measurement."""
