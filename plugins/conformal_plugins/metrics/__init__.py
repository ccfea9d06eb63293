"""The figures that a study records."""
