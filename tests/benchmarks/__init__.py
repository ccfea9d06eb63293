"""Timings and power studies. Run one with `python -m tests.benchmarks.NAME`."""
