"""Benchmarks beside the fastest peers. Run ``python -m bench --help``."""
