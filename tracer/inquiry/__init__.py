"""Questions put to a live process, of which no recording is kept: `reach` and `break`."""
