"""The side-by-side method of `sidebyside`, on other protocols and at other sizes."""
