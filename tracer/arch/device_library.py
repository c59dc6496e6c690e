"""The library of `tracer run --device`, as scripts/build_device_library.py built it."""

from pathlib import Path

from tracer.arch import machine

DEVICE_LIBRARY = Path(__file__).with_name(machine.UNAME) / "libtracer-device.so"
