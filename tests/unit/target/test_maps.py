"""Parsing /proc/PID/maps."""

from tracer.target.maps import Mapping, parse_maps


def test_parse_maps():
    text = (
        b"1000-3000 r-xp 00002000 fe:01 77      /a b/\xff\\012c.so (deleted)\n"
        b"4000-5000 rw-p 00000000 00:00 0 \n"
        b"5000-6000 rw-p 00000000 00:00 0       [stack]\n"
    )
    assert parse_maps(text) == [
        Mapping(0x1000, 0x3000, True, 0x2000, b"fe:01", 77, b"/a b/\xff\nc.so", True),
        Mapping(0x4000, 0x5000, False, 0, b"00:00", 0, b"", False),
        Mapping(0x5000, 0x6000, False, 0, b"00:00", 0, b"[stack]", False),
    ]
