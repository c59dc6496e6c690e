"""What the library of `tracer run --device` hands over: see probes/device/."""
