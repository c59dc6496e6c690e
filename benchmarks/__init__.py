"""`make bench`. docs/overhead.md has the method and the latest figures."""
