"""What to watch: one module per framework."""
