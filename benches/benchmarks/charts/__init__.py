"""The tables in docs/benchmarks.md are the one source of its charts and verdicts."""
