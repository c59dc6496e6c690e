"""Support for x86-64."""
