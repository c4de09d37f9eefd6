"""What the benchmarks share.

`command` is the frame of a command line, and `errors` are the ways in which it ends early. `servers`
configures each proxy, `process` runs it, and `checks` verifies its answers to `traffic` and `zones`.
`load`, `h2load` and `latency` send requests, and `pairs` times two proxies on one core of the `machine`.
`http1` and `http2` are the parts of the protocols that clients written in Python need.
"""
