"""Makes a recording from the JSON traces of `torch.profiler`."""
