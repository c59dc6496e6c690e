"""`make bench`. docs/reference/overhead.md has the method and the latest figures."""
