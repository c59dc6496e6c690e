"""The tables of `tracer report`."""
