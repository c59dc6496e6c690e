"""One run of tracing: from the first probe to the closed recording."""
