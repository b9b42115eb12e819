"""Benchmarks beside the rivals. Run them with `make bench`."""
