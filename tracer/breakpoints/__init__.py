"""Stops a live process at a native call, for `tracer break`."""
