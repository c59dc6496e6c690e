"""Protobuf's framing. Encoded fields join into messages, so repeated parts are encoded once."""

import functools

_SMALL = [bytes([number]) for number in range(128)]


def varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _SMALL[number]
    number &= 2**64 - 1
    encoded = bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def integer(field: int, number: int) -> bytes:
    return varint(field << 3) + varint(number)


def fixed64(field: int, number: int) -> bytes:
    return varint(field << 3 | 1) + number.to_bytes(8, "little")


def nested(field: int, content: bytes) -> bytes:
    """A message, a string or packed numbers."""
    return header(field, len(content)) + content


@functools.lru_cache(maxsize=4096)
def header(field: int, size: int) -> bytes:
    return varint(field << 3 | 2) + varint(size)
