// A TEST DOUBLE of libcupti.so.13, which reports what the double's device does in NVIDIA's own
// structures. It follows cupti_activity.h: one subscriber, the last callbacks get every buffer,
// and only a forced flush returns a buffer with work that has not finished.
//
// With CUDA_DOUBLE_CUPTI_DROPS=N it drops every Nth kernel, and counts those.
#include "double.h"

#include <cupti_activity.h>
#include <cupti_driver_cbid.h>
#include <cupti_version.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>
#include <set>
#include <string>

#define API(name, ...) extern "C" __attribute__((noipa)) CUptiResult name(__VA_ARGS__)
#define OK return CUPTI_SUCCESS
#define LOCKED std::lock_guard<std::recursive_mutex> guard(state().lock)

namespace {
using Kernel = CUpti_ActivityKernel10;
using Copy = CUpti_ActivityMemcpy6;

struct Buffer {
    uint8_t *data;
    size_t size, used;
    long finished_ns;
};

struct State {
    std::recursive_mutex lock;
    CUpti_BuffersCallbackRequestFunc request = nullptr;
    CUpti_BuffersCallbackCompleteFunc complete = nullptr;
    CUpti_TimestampCallbackFunc clock = nullptr;
    CUpti_ActivityThreadIdType thread_ids = CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT;
    std::deque<Buffer> buffers;
    std::set<int> kinds, calls;
    std::set<std::string> names;
    bool has_subscriber = false;
    size_t kernels = 0, dropped = 0, drop_every = atol(getenv("CUDA_DOUBLE_CUPTI_DROPS") ?: "0");
};

State &state() {
    static State *state = new State;
    return *state;
}

const struct {
    CUpti_CallbackId id;
    const char *name;
} CALLS[] = {{CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, "cuLaunchKernel"},
             {CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch, "cuGraphLaunch"},
             {CUPTI_DRIVER_TRACE_CBID_cuMemcpyAsync, "cuMemcpyAsync"}};

long time_ns(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

// CUPTI's own clock is the wall clock. A client's may tick at any rate, as the processor's does.
uint64_t stamp(long monotonic_ns) {
    static long offset = [] {
        long best = -1, found = 0;
        for (int i = 0; i < 20; i++) {
            long before = time_ns(CLOCK_MONOTONIC), wall = time_ns(CLOCK_REALTIME), took = time_ns(CLOCK_MONOTONIC) - before;
            if (best < 0 || took < best) best = took, found = wall - before - took / 2;
        }
        return found;
    }();
    if (!state().clock) return monotonic_ns + offset;
    static long first_ns = time_ns(CLOCK_MONOTONIC);
    static uint64_t first = state().clock();
    static double rate = (usleep(50000), double(state().clock() - first) / (time_ns(CLOCK_MONOTONIC) - first_ns));
    return first + long((monotonic_ns - first_ns) * rate);
}

size_t size_of(const CUpti_Activity *record) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) return sizeof(Kernel);
    return record->kind == CUPTI_ACTIVITY_KIND_MEMCPY ? sizeof(Copy) : sizeof(CUpti_ActivityAPI);
}

template <class Record> void add(const Record &record, long finished_ns) {
    auto &buffers = state().buffers;
    if (!state().request) return;
    if (buffers.empty() || buffers.back().used + sizeof(record) > buffers.back().size) {
        Buffer fresh = {};
        size_t max_records;
        state().request(&fresh.data, &fresh.size, &max_records);
        if (!fresh.data) return void(state().dropped++);
        buffers.push_back(fresh);
    }
    Buffer &buffer = buffers.back();
    memcpy(buffer.data + buffer.used, &record, sizeof(record));
    buffer.used += sizeof(record);
    buffer.finished_ns = std::max(buffer.finished_ns, finished_ns);
}

template <class Record> Record work_record(CUpti_ActivityKind kind, const DoubleWork &work) {
    Record record = {};
    record.kind = kind;
    record.start = stamp(work.start_ns), record.end = stamp(work.end_ns);
    record.contextId = 1, record.streamId = work.stream, record.correlationId = work.correlation, record.graphId = work.graph;
    return record;
}

void on_work(const DoubleWork *work) {
    LOCKED;
    if (work->kernel && state().kinds.count(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)) {
        if (state().drop_every && ++state().kernels % state().drop_every == 0) return void(state().dropped++);
        auto record = work_record<Kernel>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, *work);
        record.name = state().names.insert(work->kernel).first->c_str();
        record.gridX = work->grid[0], record.gridY = work->grid[1], record.gridZ = work->grid[2];
        record.blockX = work->block[0], record.blockY = work->block[1], record.blockZ = work->block[2];
        add(record, work->end_ns);
    } else if (work->direction && state().kinds.count(CUPTI_ACTIVITY_KIND_MEMCPY)) {
        auto record = work_record<Copy>(CUPTI_ACTIVITY_KIND_MEMCPY, *work);
        record.bytes = work->bytes;
        record.copyKind = !strcmp(work->direction, "host_to_device")   ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD
                          : !strcmp(work->direction, "device_to_host") ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH
                                                                       : CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
        add(record, work->end_ns);
    }
}

void on_call(const char *function, unsigned correlation, long start_ns, long end_ns) {
    LOCKED;
    for (auto &call : CALLS) {
        if (strcmp(call.name, function) || !(state().kinds.count(CUPTI_ACTIVITY_KIND_DRIVER) || state().calls.count(call.id))) continue;
        uint32_t thread = state().thread_ids == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM ? gettid() : pthread_self();
        add(CUpti_ActivityAPI{CUPTI_ACTIVITY_KIND_DRIVER, call.id, stamp(start_ns), stamp(end_ns), (uint32_t)getpid(), thread, correlation}, end_ns);
    }
}

template <class Record> void blank_if_unfinished(CUpti_Activity *record, uint64_t now) {
    if (((Record *)record)->end > now) ((Record *)record)->start = ((Record *)record)->end = 0;
}
}  // namespace

API(cuptiGetVersion, uint32_t *version) { *version = CUPTI_API_VERSION; OK; }
API(cuptiGetTimestamp, uint64_t *time) { *time = time_ns(CLOCK_REALTIME); OK; }
API(cuptiGetResultString, CUptiResult result, const char **text) {
    *text = result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED ? "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED" : "an error of the test double";
    OK;
}
API(cuptiGetCallbackName, CUpti_CallbackDomain domain, uint32_t id, const char **name) {
    for (auto &call : CALLS)
        if (domain == CUPTI_CB_DOMAIN_DRIVER_API && id == call.id) { *name = call.name; OK; }
    return CUPTI_ERROR_INVALID_PARAMETER;
}
API(cuptiSubscribe, CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc, void *) {
    LOCKED;
    if (state().has_subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    state().has_subscriber = true;
    *subscriber = (CUpti_SubscriberHandle)&state();
    OK;
}
API(cuptiUnsubscribe, CUpti_SubscriberHandle) { LOCKED; state().has_subscriber = false; OK; }
API(cuptiGetThreadIdType, CUpti_ActivityThreadIdType *type) { *type = state().thread_ids; OK; }
API(cuptiSetThreadIdType, CUpti_ActivityThreadIdType type) { LOCKED; state().thread_ids = type; OK; }
API(cuptiActivityRegisterTimestampCallback, CUpti_TimestampCallbackFunc clock) { LOCKED; state().clock = clock; stamp(0); OK; }
API(cuptiActivityRegisterCallbacks, CUpti_BuffersCallbackRequestFunc request, CUpti_BuffersCallbackCompleteFunc complete) {
    static const DoubleWatcher watcher = {on_work, on_call};
    LOCKED;
    state().request = request, state().complete = complete;
    double_watch(&watcher);
    OK;
}
API(cuptiActivityEnable, CUpti_ActivityKind kind) { LOCKED; state().kinds.insert(kind); OK; }
API(cuptiActivityDisable, CUpti_ActivityKind kind) { LOCKED; state().kinds.erase(kind); OK; }
API(cuptiActivityEnableDriverApi, CUpti_CallbackId id, uint8_t on) {
    LOCKED;
    if (on) state().calls.insert(id); else state().calls.erase(id);
    OK;
}
API(cuptiActivityGetNumDroppedRecords, CUcontext, uint32_t, size_t *dropped) {
    LOCKED;
    *dropped = state().dropped;
    state().dropped = 0;
    OK;
}
API(cuptiActivityGetNextRecord, uint8_t *buffer, size_t used, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of(*record) : buffer;
    if (next >= buffer + used) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    OK;
}
API(cuptiActivityFlushAll, uint32_t flags) {
    for (;;) {
        std::unique_lock<std::recursive_mutex> guard(state().lock);
        long now_ns = time_ns(CLOCK_MONOTONIC);
        if (state().buffers.empty()) OK;
        Buffer buffer = state().buffers.front();
        if (buffer.finished_ns > now_ns && !(flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)) OK;
        state().buffers.pop_front();
        for (CUpti_Activity *record = nullptr; !cuptiActivityGetNextRecord(buffer.data, buffer.used, &record);) {
            if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) blank_if_unfinished<Kernel>(record, stamp(now_ns));
            if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) blank_if_unfinished<Copy>(record, stamp(now_ns));
        }
        guard.unlock();
        state().complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
    }
}

// For tests: how much is still switched on.
extern "C" int double_cupti_enabled() { LOCKED; return state().kinds.size() + state().calls.size(); }
