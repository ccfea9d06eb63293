"""Monitoring streams: `Monitor`, and the parts that only it uses."""
