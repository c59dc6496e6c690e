"""Time on the GPU: what ran, who launched it, and why the device stood idle."""
