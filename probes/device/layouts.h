/* The numbers and offsets of CUPTI that we rely on, so that building needs no CUDA toolkit.
 * tests/cuda/programs/cupti_layouts.cpp checks each against NVIDIA's headers. */
#pragma once

/* What cuptiGetVersion gives for CUDA 11.8, and for the first whose records nobody has checked. */
enum { OLDEST_CUPTI = 18, FIRST_UNKNOWN_CUPTI = 140000 };
enum { RESULT_NO_MORE_RECORDS = 12, RESULT_TAKEN = 39 };
enum { DOMAIN_DRIVER = 1, DOMAIN_RUNTIME = 2 };
enum { THREAD_ID_OF_SYSTEM = 1, FLUSH_FORCED = 1 };

enum {
	KIND_MEMCPY = 1,
	KIND_MEMSET = 2,
	KIND_DRIVER = 4,
	KIND_RUNTIME = 5,
	KIND_CONCURRENT_KERNEL = 10, /* never KERNEL, which makes the GPU run one at a time */
	KIND_PEER_MEMCPY = 22,
};

enum { WORK_START = 16, WORK_END = 24 }; /* in kernels, copies and memsets alike */
enum {
	KERNEL_DEVICE = 40,
	KERNEL_STREAM = 48,
	KERNEL_GRID = 52,
	KERNEL_BLOCK = 64,
	KERNEL_CORRELATION = 92,
	KERNEL_NAME = 104,
	KERNEL_GRAPH = 156,
};
enum { COPY_KIND = 4, COPY_BYTES = 8, COPY_DEVICE = 32, COPY_STREAM = 40, COPY_CORRELATION = 44 };
enum { MEMCPY_GRAPH = 72, MEMSET_GRAPH = 72, PEER_CORRELATION = 60, PEER_GRAPH = 80 };
enum { CALL_ID = 4, CALL_START = 8, CALL_END = 16, CALL_THREAD = 28, CALL_CORRELATION = 32 };
