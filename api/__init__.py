"""The HTTP server and its page. It reads recordings and nothing else."""
