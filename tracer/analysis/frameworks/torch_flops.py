"""The floating-point work of PyTorch's matrix products, convolutions and attention.

A multiply-add counts as two. The work is None where it depends on what the span does not have.
"""

import math
import re
from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import Any

Shape = list[int]


def flops_of(name: str, attrs: Mapping[str, Any]) -> float | None:
    count = _COUNTERS.get(name.removeprefix("aten::"))
    shapes, arguments = attrs.get("shapes"), attrs.get("arguments", [])
    if count is None or not isinstance(shapes, list) or not isinstance(arguments, list):
        return None
    tensors = [shape for shape in shapes if shape is not None]
    if not all(isinstance(s, list) and all(type(n) is int and n >= 0 for n in s) for s in tensors):
        return None
    try:
        return float(count(tensors, list(map(str, arguments))))
    except (LookupError, ValueError, ArithmeticError):  # too few tensors, dimensions or arguments
        return None


def _product(left: Shape, right: Shape) -> int:
    batches = zip_longest(reversed(left[:-2]), reversed(right[:-2]), fillvalue=1)
    columns = right[-1] if len(right) > 1 else 1
    return 2 * math.prod(map(max, batches)) * math.prod(left[-2:]) * columns


def _flag(text: str) -> bool:
    return {"True": True, "False": False}[text]


def _convolution(tensors: list[Shape], arguments: list[str]) -> int:
    (batch, _, *sizes), weight = tensors[:2]
    if not _flag(arguments[6]):  # a transposed one does its work for each input position
        settings = ([int(n) for n in re.findall(r"\d+", text)] for text in arguments[3:6])
        per_axis = [each * len(sizes) if len(each) == 1 else each for each in settings]
        sizes = [
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in zip(
                sizes, weight[2:], *per_axis, strict=True
            )
        ]
    return 2 * batch * math.prod(sizes) * math.prod(weight)


def _convolution_backward(tensors: list[Shape], arguments: list[str]) -> int:
    gradient, given, weight = tensors[:3]
    batch, _, *sizes = given if _flag(arguments[7]) else gradient
    for_input, for_weight, _ = map(_flag, re.findall(r"\w+", arguments[10]))
    return (for_input + for_weight) * 2 * batch * math.prod(sizes) * math.prod(weight)


def _attention(causal_at: int, is_backward: bool = False) -> Callable[..., int]:
    def count(tensors: list[Shape], arguments: list[str]) -> int:
        (*batch, queries, width), key, value = tensors[is_backward:][:3]
        keys, square = key[-2], min(queries, key[-2])
        pairs = queries * keys
        if _flag(arguments[causal_at]):
            pairs = square * (square + 1) // 2 + (queries - square) * keys
        # The backward pass computes the scores again, and then four products.
        per_pair = 3 * width + 2 * value[-1] if is_backward else width + value[-1]
        return 2 * math.prod(batch) * pairs * per_pair

    return count


_COUNTERS: dict[str, Callable[[list[Shape], list[str]], int]] = {
    **dict.fromkeys(("mm", "bmm", "matmul", "_scaled_mm"), lambda t, _: _product(t[0], t[1])),
    **dict.fromkeys(("addmm", "baddbmm", "_addmm_activation"), lambda t, _: _product(t[1], t[2])),
    "linear": lambda t, _: _product(t[0], t[1][::-1]),
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "_scaled_dot_product_flash_attention": _attention(4),
    "_scaled_dot_product_efficient_attention": _attention(6),
    "_scaled_dot_product_cudnn_attention": _attention(6),
    "_scaled_dot_product_flash_attention_backward": _attention(11, is_backward=True),
    "_scaled_dot_product_efficient_attention_backward": _attention(11, is_backward=True),
    "_scaled_dot_product_cudnn_attention_backward": _attention(14, is_backward=True),
}
