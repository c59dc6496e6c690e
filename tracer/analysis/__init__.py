"""Questions put to recordings."""
