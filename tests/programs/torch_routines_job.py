"""Common operators, one to a function, for comparing their routines with a debugger's view."""

import torch
import torch.nn.functional as F
from puppet import serve

torch.set_num_threads(1)
torch.manual_seed(0)
aten = torch.ops.aten
matrix, row = torch.randn(256, 256), torch.ones(256)
images, filters = torch.randn(4, 16, 32, 32), torch.randn(16, 16, 3, 3)
heads, indices = torch.randn(2, 4, 64, 32), torch.randint(256, (2048,))
rows, moments = torch.randn(2048, 256), torch.ones(256, 1)
channels = torch.ones(16)
CONVOLUTION = (None, [1, 1], [1, 1], [1, 1], False, [0, 0], 1, [True, True, False])

CALLS = {
    "matmul": lambda: matrix @ matrix,
    "conv2d": lambda: F.conv2d(images, filters),  # @conv2d
    "attention": lambda: F.scaled_dot_product_attention(heads, heads, heads),  # @attention
    "layer_norm": lambda: F.layer_norm(matrix, [256]),
    "batch_norm": lambda: F.batch_norm(images, channels, channels),
    "softmax": lambda: matrix.softmax(-1),
    "embedding": lambda: F.embedding(indices, matrix),
    "max_pool": lambda: F.max_pool2d(images, 2),
    "avg_pool": lambda: F.avg_pool2d(images, 2),
    "mul": lambda: rows * rows,
    "gelu": lambda: F.gelu(matrix),
    "sigmoid": lambda: rows.sigmoid(),
    "sum": lambda: rows.sum(0),
    "cat": lambda: torch.cat([rows, rows]),
    "conv2d_backward": lambda: aten.convolution_backward(images, images, filters, *CONVOLUTION),
    "softmax_backward": lambda: aten._softmax_backward_data(matrix, matrix, 1, torch.float32),
    "relu_backward": lambda: aten.threshold_backward(rows, rows, 0),
    "embedding_backward": lambda: aten.embedding_dense_backward(rows, indices, 256, -1, False),
    "layer_norm_backward": lambda: aten.native_layer_norm_backward(
        matrix, matrix, [256], moments, moments, row, row, [True] * 3
    ),
}


def run_all():
    """Each inside a range of its name."""
    for name, call in CALLS.items():
        with torch.profiler.record_function(name):
            call()


if __name__ == "__main__":
    serve(globals())
