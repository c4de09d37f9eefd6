"""Every abuse at once, under a memory cap.

`site` runs the proxy in its `cgroup`, `abuses` are the clients that misbehave, and `neighbour` is the one
that does not.
"""
