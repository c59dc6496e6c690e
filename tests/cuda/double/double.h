// What the parts of the test double share. None of this is NVIDIA's code, and no kernel ever runs.
#pragma once
#include <cuda.h>

// The real runtime reaches some of the driver through private tables. These stand for them.
extern "C" {
CUfunction double_new_kernel(const char *name);
void double_log_collective(const char *operation, size_t count, int type, void *communicator, void *stream);
int double_is_device_memory(const void *address);
int double_capture_of(void *stream, unsigned long long *id, void **graph);
}
