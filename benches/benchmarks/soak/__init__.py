"""The soak: every answer stays right, and memory, descriptors and latency stay flat.

An `order` says what a request sends and must get back. `clients` and `http2` place orders, `origin` fills
them, and `tally` judges them. `trial` disturbs the `proxy` meanwhile, and `cli` prints the table.
"""
