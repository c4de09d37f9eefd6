"""The tables in docs/internals/benchmarks.md are the one source of its charts and verdicts."""
