"""Say what a crossing was: where, of what kind and how large. No guarantee rests on this."""
