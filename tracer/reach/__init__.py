"""Tells whether a process calls some native functions, for `tracer reach`."""
