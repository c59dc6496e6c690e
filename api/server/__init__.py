"""Starts the HTTP server, confines it and controls access to it."""
