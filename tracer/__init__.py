"""See the native operators behind each Python line of a running process."""

__version__ = "0.1.0"
