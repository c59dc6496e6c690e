"""Finds the counters of PyTorch's CUDA caching allocator, so that they can be read with no probe.

The allocator has a vector with an object for each device, which begins with a mutex and the
counters of `torch.cuda.memory_stats`. Their places vary by build, so they are told by their sums.
"""

import numpy as np
from numpy.typing import NDArray

from tracer.spec import Code

_ALLOCATOR = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
_ALLOCATOR_WORDS, _DEVICE_WORDS = 4096, 128  # in which to look
_MAX_DEVICES, _MAX_VECTORS = 64, 8
# Six figures come first. Each has a current, a peak and two more values for all pools, then for
# the small and for the large.
_FIGURES, _POOLS, _VALUES = 6, 3, 4
_ALLOCATED = 4  # reserved bytes come next
_FIGURE_BYTES = 8 * _POOLS * _VALUES
_MIN_BLOCK, _MIN_SEGMENT = 512, 1 << 20


def find_totals(code: Code) -> dict[int, tuple[int, int]]:
    """The addresses of the allocated and reserved bytes of each device that holds a tensor."""
    library = next((e for e in code.libraries_mapped() if e.name.startswith("libc10_cuda.")), None)
    symbol = library and library.elf.symbols.find(_ALLOCATOR)
    if not (library and symbol and len(pointer := _words(code, library.bias + symbol.address, 1))):
        return {}
    words = _words(code, int(pointer[0]), _ALLOCATOR_WORDS)
    begins, ends, limits = words[:-2], words[1:-1], words[2:]
    is_vector = (begins > 1 << 16) & (begins < ends) & (ends <= limits)
    is_vector &= limits - begins <= 8 * _MAX_DEVICES
    for at in np.flatnonzero(is_vector)[:_MAX_VECTORS].tolist():
        devices = _words(code, int(begins[at]), int(ends[at] - begins[at]) // 8).tolist()
        found = {index: _totals_in(code, each) for index, each in enumerate(devices)}
        if any(found.values()):
            return {index: addresses for index, addresses in found.items() if addresses}
    return {}


def _totals_in(code: Code, device: int) -> tuple[int, int] | None:
    words, size = _words(code, device, _DEVICE_WORDS), _FIGURES * _POOLS * _VALUES
    for at in np.flatnonzero(words[: max(len(words) - size + 1, 0)] > 0).tolist():
        if _are_counters(words[at : at + size].reshape(_FIGURES, _POOLS, _VALUES)):
            allocated = device + 8 * at + _ALLOCATED * _FIGURE_BYTES
            return allocated, allocated + _FIGURE_BYTES
    return None


def _are_counters(figures: NDArray[np.int64]) -> bool:
    current, peak = figures[..., 0], figures[..., 1]
    tensors, _, blocks, _, allocated, reserved = current[:, 0].tolist()
    return bool(
        0 < tensors <= blocks
        and tensors * _MIN_BLOCK <= allocated <= reserved
        and not (allocated % _MIN_BLOCK or reserved % _MIN_SEGMENT)
        and (current[:, 0] == current[:, 1] + current[:, 2]).all()
        and ((current >= 0) & (current <= peak)).all()
    )


def _words(code: Code, address: int, count: int) -> NDArray[np.int64]:
    """Fewer than `count` where the mapping ends sooner."""
    while count and address > 0:
        if raw := code.read(address, 8 * count):
            return np.frombuffer(raw, np.int64)
        count //= 2
    return np.zeros(0, np.int64)
