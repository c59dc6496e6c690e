"""The names and paths of frameworks and libraries that analysis needs."""
