// What the parts of the test double share. None of this is NVIDIA's code, and no kernel ever runs.
#pragma once
#include <cuda.h>

// What the device has been given. Times are CLOCK_MONOTONIC's.
struct DoubleWork {
    const char *kernel;     // null for a copy
    const char *direction;  // of a copy
    unsigned grid[3], block[3];
    size_t bytes;
    unsigned stream, graph, correlation;
    long start_ns, end_ns;
};

// How the double of CUPTI listens to the driver.
struct DoubleWatcher {
    void (*on_work)(const DoubleWork *);
    void (*on_call)(const char *function, unsigned correlation, long start_ns, long end_ns);
};

// The real runtime reaches some of the driver through private tables. These stand for them.
extern "C" {
void double_watch(const DoubleWatcher *watcher);
CUfunction double_new_kernel(const char *name);
void double_log_collective(const char *operation, size_t count, int type, void *communicator, void *stream);
int double_is_device_memory(const void *address);
int double_capture_of(void *stream, unsigned long long *id, void **graph);
}
