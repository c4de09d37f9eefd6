"""The side-by-side benchmark.

`scenarios` says who is compared on what, from the rules in `zones` and the requests in `traffic`.
`servers` configures each proxy and `process` runs it. `checks` verifies its answers, `measure` times it
with `load` and `latency`, and `report` prints the result.
"""
