"""What frameworks say when memory runs out, and what helps then."""

import re

# For SQL too. PyTorch's `cudaMallocAsync` back end reports a failure only through its message.
OUT_OF_MEMORY = r"out of memory|would exceed allowed memory|can.t allocate memory|not enough memory"
AGAINST_FRAGMENTS = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or keep shapes constant."
AGAINST_KEPT_TENSORS = (
    "Find what keeps this line's results, such as a list of losses. A tensor that has a graph "
    "keeps all of that graph's activations: store `.item()` or `.detach()`, and evaluate under "
    "`torch.no_grad()`."
)

_UNITS = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_SIZE = rf"(\d{{1,20}}(?:\.\d{{1,9}})?) ({'|'.join(_UNITS)})"
_FIGURES = {
    "bytes": rf"(?:[Tt]ried to allocate|Requested *:) {_SIZE}",
    "allocated_bytes": rf"Currently allocated *: {_SIZE}",
    "capacity_bytes": rf"(?:total capacity of|Device limit *:) {_SIZE}",
    "allowed_bytes": rf"{_SIZE} allowed",
    "free_bytes": rf"(?:of which|Free \(according to CUDA\) *:) {_SIZE}",
}


def figures_in(message: str) -> dict[str, int]:
    """The sizes that an error names. It rounds them."""
    matches = ((name, re.search(pattern, message)) for name, pattern in _FIGURES.items())
    return {name: round(float(match[1]) * _UNITS[match[2]]) for name, match in matches if match}
