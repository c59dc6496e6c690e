"""CPython's structures, from 3.9 to 3.15."""
