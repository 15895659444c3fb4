"""Models with known answers, for the tests and the benchmarks."""
