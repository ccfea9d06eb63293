"""Where a study's data comes from."""
