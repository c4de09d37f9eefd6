"""Phasegate beside its peers on HTTP/1.1: plain proxying, the stock products, the fallback and the cache.

`scenarios` says who is compared on what, `measure` times them, and `report` prints the result.
"""
