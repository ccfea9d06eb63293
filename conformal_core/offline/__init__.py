"""Changes in a finished series, found with hindsight."""
