"""Finding plugins, and building them from specs."""
