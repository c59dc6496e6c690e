"""Offsets into CPython's structures on this processor, by version."""

from tracer.arch.cpython_layout import Layout
from tracer.arch.x86_64.cpython import LAYOUTS, PUBLISHED_AT

__all__ = ["LAYOUTS", "PUBLISHED_AT", "Layout"]
