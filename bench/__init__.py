"""Benchmarks. `python -m bench --help` lists the parts; docs/performance.md has the method and the figures."""
