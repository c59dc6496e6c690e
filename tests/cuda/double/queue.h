// The device of the TEST DOUBLE: one queue, whose entries take a fixed time each and do nothing.
//
// CUDA_DOUBLE_KERNEL_NS is that time for a kernel. CUDA_DOUBLE_DEVICE_LOG names a file, which gets
// a line for each kernel and copy with the times at which it "ran" and how long its call was blocked.
#pragma once
#include "double.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace {
const size_t QUEUE_DEPTH = 1024;
const long COPY_NS = 2000;
const unsigned DEFAULT_STREAM_ID = 7;

struct Work {
    std::string kernel;
    unsigned grid[3], block[3];
    const char *direction;
    size_t bytes;
};

struct Queue {
    std::mutex lock;
    long ends_ns[QUEUE_DEPTH] = {};  // of the last calls
    size_t calls = 0;
    std::atomic<long> busy_until_ns = 0;
    std::atomic<unsigned> correlation = 0;
    std::atomic<const DoubleWatcher *> watcher = nullptr;
    std::map<void *, unsigned> stream_ids = {{nullptr, DEFAULT_STREAM_ID}};
    long kernel_ns = atol(getenv("CUDA_DOUBLE_KERNEL_NS") ?: "40000");
    int log = open(getenv("CUDA_DOUBLE_DEVICE_LOG") ?: "", O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
};

Queue &queue() {
    static Queue *queue = new Queue;  // libraries call in while the process exits
    return *queue;
}

long now_ns() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

// As the real driver waits: on a CPU, partly in its own code and partly in the vDSO.
void spin_until(long until_ns) {
    while (now_ns() < until_ns) asm volatile("pause");
}

void wait_for_device() { spin_until(queue().busy_until_ns); }

// The real driver loads a profiler's library when it starts.
void start_driver() {
    static std::once_flag once;
    std::call_once(once, [] {
        const char *path = getenv("CUDA_INJECTION64_PATH");
        if (void *library = path ? dlopen(path, RTLD_NOW) : nullptr)
            if (void *initialize = dlsym(library, "InitializeInjection")) ((int (*)())initialize)();
    });
}

// One call of the driver that may give the device work.
class Call {
    const char *function;
    unsigned correlation = (start_driver(), ++queue().correlation);
    long began_ns = now_ns();

    void report(const DoubleWork &w, long blocked_ns) {
        if (auto *watcher = queue().watcher.load()) watcher->on_work(&w);
        if (queue().log < 0) return;
        char *line;
        int size = asprintf(
            &line,
            "{\"kind\": \"%s\", \"name\": \"%s\", \"pid\": %d, \"tid\": %d, \"grid\": [%u, %u, %u], "
            "\"block\": [%u, %u, %u], \"bytes\": %zu, \"stream\": %u, \"graph\": %u, \"correlation\": %u, "
            "\"start_ns\": %ld, \"end_ns\": %ld, \"blocked_ns\": %ld}\n",
            w.kernel ? "kernel" : "memcpy", w.kernel ?: w.direction, getpid(), gettid(), w.grid[0], w.grid[1], w.grid[2],
            w.block[0], w.block[1], w.block[2], w.bytes, w.stream, w.graph, correlation, w.start_ns, w.end_ns, blocked_ns);
        if (size < 0 || write(queue().log, line, size) != size) abort();
        free(line);
    }

  public:
    explicit Call(const char *function) : function(function) {}

    ~Call() {
        if (auto *watcher = queue().watcher.load()) watcher->on_call(function, correlation, began_ns, now_ns());
    }

    // Blocks until there is room. A whole graph takes one place.
    void enqueue(const std::vector<Work> &works, void *stream, unsigned graph = 0) {
        Queue &q = queue();
        std::unique_lock<std::mutex> guard(q.lock);
        long now = now_ns(), &place = q.ends_ns[q.calls++ % QUEUE_DEPTH], room_ns = place;
        long at_ns = std::max(q.busy_until_ns.load(), now);
        unsigned id = q.stream_ids.try_emplace(stream, DEFAULT_STREAM_ID + q.stream_ids.size()).first->second;
        for (const Work &w : works) {
            long start_ns = at_ns;
            at_ns += w.direction ? COPY_NS : q.kernel_ns;
            report({w.direction ? nullptr : w.kernel.c_str(), w.direction, {w.grid[0], w.grid[1], w.grid[2]},
                    {w.block[0], w.block[1], w.block[2]}, w.bytes, id, graph, correlation, start_ns, at_ns},
                   std::max(room_ns - now, 0L));
        }
        q.busy_until_ns = place = at_ns;
        guard.unlock();
        spin_until(room_ns);
    }
};
}  // namespace
