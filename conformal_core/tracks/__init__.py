"""Classifying tracks: `TrackClassifier`, and the parts that only it uses."""
