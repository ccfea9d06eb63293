"""Tables on disk: reading them as people save them, and writing text that stays text."""
