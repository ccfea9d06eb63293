"""Ways to learn the pattern of a stream."""
