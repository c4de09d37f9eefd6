"""The code behind the commands in benches/. Each command has the module of its name; `run` has `proxying`.

`harness` holds what they share. docs/internals/benchmarks.md has the method and the figures.
"""
