"""What many zones, many rules and many idle connections cost."""
