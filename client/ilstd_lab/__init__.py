"""Benchmarks and the papers' experiments. Only the command line imports this."""
