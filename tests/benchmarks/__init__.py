"""The benchmarks of `tests/bench`, and the tools that make their load."""
