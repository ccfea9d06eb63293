"""Evidence on a stream that has shown a pattern. It acts only after the martingale has crossed."""
