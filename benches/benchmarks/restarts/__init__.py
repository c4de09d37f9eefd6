"""The restart benchmark: what clients lose while a proxy is replaced and reloaded.

`proxies` starts and changes each proxy. `clients`, `http2` and `held` are the traffic, which `origin`
answers. `trial` puts one proxy through all of it, and `cli` prints the table. `upgrade` starts from 0.1.
"""
