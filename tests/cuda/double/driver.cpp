// A TEST DOUBLE of libcuda.so.1: one sm_80 device whose memory is the host's, and a log of calls.
//
// By default it is shaped like driver 535: each export is a thunk that jumps through a writable
// slot, and handles tell nothing. With NAMED_HANDLES it is shaped like drivers 575 and 595, whose
// handles begin with a type and a name, as their cuFuncGetName shows.
#include "double.h"
#include "queue.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#ifdef NAMED_HANDLES
#define API(name, ...) extern "C" __attribute__((noipa)) CUresult name(__VA_ARGS__)
#else
#define API(name, ...) THUNKED(name, __VA_ARGS__)
#define THUNKED(name, ...)                                                                     \
    asm(".pushsection .text; .globl " #name "; .type " #name ", @function\n" #name ":\n"       \
        ".cfi_startproc; cmpl $0x321cba00, shut_down(%rip); je 1f; jmp *slot_" #name "(%rip)\n" \
        "1: mov $4, %eax; ret; .cfi_endproc; .size " #name ", .-" #name "\n"                   \
        ".data; .balign 8; slot_" #name ": .quad behind_" #name "; .popsection");              \
    extern "C" __attribute__((visibility("hidden"), noipa)) CUresult behind_##name(__VA_ARGS__)
#endif
#define OK return CUDA_SUCCESS
#define LOCKED std::lock_guard<std::recursive_mutex> guard(state().lock)

__attribute__((visibility("hidden"))) int shut_down;

namespace {
enum { FUNCTION = 1, KERNEL = 2 };

struct Handle {
    int type;
    const char *name;
};

struct State {
    std::recursive_mutex lock;
    std::map<void *, std::string> names;
    std::map<void *, std::vector<Handle *>> handles_of_module;
    std::vector<Handle *> unloaded;
    std::map<const char *, size_t> device_memory;
    std::map<void *, unsigned long long> capture_of;  // a stream or an event
    unsigned long long captures = 0;
    std::map<unsigned long long, std::vector<Work>> graphs;  // by capture
    int (*current_line)() = nullptr;
    int log = getenv("CUDA_DOUBLE_LOG") ? open(getenv("CUDA_DOUBLE_LOG"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600) : -1;
};

State &state() {
    static State *state = new State;  // libraries call in while the process exits
    return *state;
}

__attribute__((format(printf, 2, 3))) void log(const char *kind, const char *format, ...) {
    if (state().log < 0) return;
    char *rest, *line;
    va_list arguments;
    va_start(arguments, format);
    if (vasprintf(&rest, format, arguments) < 0) abort();
    va_end(arguments);
    int size = asprintf(&line, "{\"kind\": \"%s\", \"tid\": %d, \"line\": %d, %s}\n", kind, gettid(),
                        state().current_line ? state().current_line() : 0, rest);
    if (size < 0 || write(state().log, line, size) != size) abort();
    free(rest);
    free(line);
}

template <class Pointer> CUresult make(Pointer *handle) {
    *handle = (Pointer)calloc(1, 64);
    OK;
}

// The handles of an unloaded module are given out again at once, as malloc would.
Handle *new_handle(void *module, int type, const char *name) {
    LOCKED;
    Handle *handle = nullptr;
    if (state().unloaded.empty()) {
        make(&handle);
    } else {
        handle = state().unloaded.back();
        state().unloaded.pop_back();
    }
    state().handles_of_module[module].push_back(handle);
    state().names[handle] = name;
#ifdef NAMED_HANDLES
    *handle = {type, state().names[handle].c_str()};
#endif
    return handle;
}

CUresult unload(void *module) {
    LOCKED;
    for (Handle *handle : state().handles_of_module[module]) state().unloaded.push_back(handle);
    state().handles_of_module.erase(module);
    OK;
}

std::string name_of(void *handle) {
    LOCKED;
    return state().names.at(handle);
}

CUresult launch(CUfunction function, const CUlaunchConfig &c) {
    Call call("cuLaunchKernel");
    unsigned long long capture = 0;
    bool captured = double_capture_of(c.hStream, &capture, nullptr);
    log("launch", "\"name\": \"%s\", \"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], \"shared_bytes\": %u, \"stream\": %lu%s",
        name_of(function).c_str(), c.gridDimX, c.gridDimY, c.gridDimZ, c.blockDimX, c.blockDimY, c.blockDimZ,
        c.sharedMemBytes, (size_t)c.hStream, captured ? ", \"graph\": \"captured\"" : "");
    Work work = {name_of(function), {c.gridDimX, c.gridDimY, c.gridDimZ}, {c.blockDimX, c.blockDimY, c.blockDimZ}};
    if (captured) {
        LOCKED;
        state().graphs[capture].push_back(work);
    } else {
        call.enqueue({work}, c.hStream);
    }
    OK;
}

CUresult copy(const char *direction, void *to, const void *from, size_t bytes, CUstream stream, bool blocking) {
    log("memcpy", "\"direction\": \"%s\", \"bytes\": %zu, \"stream\": %lu, \"blocking\": %s", direction, bytes,
        (size_t)stream, blocking ? "true" : "false");
    Call call("cuMemcpyAsync");
    if (!double_capture_of(stream, nullptr, nullptr)) call.enqueue({{.direction = direction, .bytes = bytes}}, stream);
    if (blocking) wait_for_device();
    memmove(to, from, bytes);
    OK;
}

CUresult synchronize(const char *what) {
    log("sync", "\"waits_for\": \"%s\"", what);
    wait_for_device();
    OK;
}
}  // namespace

extern "C" {
// The function is called for each entry of the log, on the thread that makes it.
void double_ask_for_lines(int (*current_line)()) { state().current_line = current_line; }

void double_watch(const DoubleWatcher *watcher) { queue().watcher = watcher; }

CUfunction double_new_kernel(const char *name) { return (CUfunction)new_handle(nullptr, KERNEL, name); }

void double_log_collective(const char *operation, size_t count, int type, void *communicator, void *stream) {
    log("collective", "\"operation\": \"%s\", \"count\": %zu, \"type\": %d, \"communicator\": %lu, \"stream\": %lu",
        operation, count, type, (size_t)communicator, (size_t)stream);
}

int double_is_device_memory(const void *address) {
    LOCKED;
    auto after = state().device_memory.upper_bound((const char *)address);
    return after != state().device_memory.begin() && (--after, address < after->first + after->second);
}

int double_capture_of(void *stream, unsigned long long *id, void **graph) {
    LOCKED;
    auto found = state().capture_of.find(stream);
    if (found == state().capture_of.end()) return 0;
    if (id) *id = found->second;
    if (graph) *graph = (void *)(found->second << 12);
    return 1;
}
}

API(cuLaunchKernel, CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
    unsigned bz, unsigned shared, CUstream stream, void **, void **) {
    return launch(function, {gx, gy, gz, bx, by, bz, shared, stream});
}
API(cuLaunchKernelEx, const CUlaunchConfig *config, CUfunction function, void **, void **) { return launch(function, *config); }
API(cuGraphLaunch, CUgraphExec graph, CUstream stream) {
    log("launch", "\"name\": \"graph replay\", \"stream\": %lu, \"graph\": \"replay\"", (size_t)stream);
    std::vector<Work> nodes;
    {
        LOCKED;
        nodes = state().graphs[(size_t)graph >> 12];
    }
    Call("cuGraphLaunch").enqueue(nodes, stream, (size_t)graph >> 12);
    OK;
}

API(cuModuleLoadData, CUmodule *module, const void *) { return make(module); }
API(cuModuleLoad, CUmodule *module, const char *) { return make(module); }
API(cuModuleUnload, CUmodule module) { return unload(module); }
API(cuLibraryUnload, CUlibrary library) { return unload(library); }
API(cuModuleGetFunction, CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)new_handle(module, FUNCTION, name);
    OK;
}
API(cuLibraryGetKernel, CUkernel *kernel, CUlibrary library, const char *name) {
    *kernel = (CUkernel)new_handle(library, KERNEL, name);
    OK;
}
API(cuKernelGetFunction, CUfunction *function, CUkernel kernel) {
    *function = (CUfunction)new_handle(nullptr, FUNCTION, name_of(kernel).c_str());
    OK;
}
#ifdef NAMED_HANDLES
API(cuFuncGetName, const char **name, CUfunction function) {
    if (((Handle *)function)->type != FUNCTION) return CUDA_ERROR_INVALID_HANDLE;
    *name = ((Handle *)function)->name;
    OK;
}
API(cuKernelGetName, const char **name, CUkernel kernel) {
    if (((Handle *)kernel)->type != KERNEL) return CUDA_ERROR_INVALID_HANDLE;
    *name = ((Handle *)kernel)->name;
    OK;
}
#endif

API(cuStreamBeginCapture_v2, CUstream stream, CUstreamCaptureMode) {
    LOCKED;
    state().capture_of[stream] = ++state().captures;
    OK;
}
API(cuStreamEndCapture, CUstream stream, CUgraph *graph) {
    LOCKED;
    unsigned long long id = 0;
    double_capture_of(stream, &id, (void **)graph);
    std::erase_if(state().capture_of, [id](auto &entry) { return entry.second == id; });
    OK;
}
// A stream that waits for an event of a capture joins that capture.
API(cuEventRecord, CUevent event, CUstream stream) {
    LOCKED;
    state().capture_of.erase(event);
    if (unsigned long long id; double_capture_of(stream, &id, nullptr)) state().capture_of[event] = id;
    OK;
}
API(cuStreamWaitEvent, CUstream stream, CUevent event, unsigned) {
    LOCKED;
    if (unsigned long long id; double_capture_of(event, &id, nullptr)) state().capture_of[stream] = id;
    OK;
}

API(cuMemAlloc_v2, CUdeviceptr *address, size_t bytes) {
    start_driver();
    log("alloc", "\"bytes\": %zu", bytes);
    LOCKED;
    void *memory = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    state().device_memory[(char *)memory] = bytes + 1;
    *address = (CUdeviceptr)memory;
    OK;
}
API(cuMemFree_v2, CUdeviceptr address) {
    log("alloc", "\"frees\": true");
    wait_for_device();
    LOCKED;
    if (auto found = state().device_memory.extract((char *)address)) munmap((void *)address, found.mapped());
    OK;
}
API(cuMemHostAlloc, void **address, size_t bytes, unsigned) {
    log("alloc", "\"bytes\": %zu", bytes);
    return posix_memalign(address, 4096, bytes) ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}
API(cuMemFreeHost, void *address) {
    log("alloc", "\"frees\": true");
    free(address);
    OK;
}

// Expandable segments: addresses are reserved once, and memory is made and mapped piece by piece.
API(cuMemAddressReserve, CUdeviceptr *address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
    void *memory = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *address = (CUdeviceptr)memory;
    return memory == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}
API(cuMemCreate, CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *, unsigned long long) {
    log("alloc", "\"bytes\": %zu", bytes);
    return make(handle);
}
API(cuMemMap, CUdeviceptr address, size_t bytes, size_t, CUmemGenericAllocationHandle, unsigned long long) {
    log("alloc", "\"mapping\": \"map\", \"mapped_bytes\": %zu", bytes);
    LOCKED;
    state().device_memory[(char *)address] = bytes;
    OK;
}
API(cuMemSetAccess, CUdeviceptr address, size_t bytes, const CUmemAccessDesc *, size_t) {
    log("alloc", "\"mapping\": \"access\", \"mapped_bytes\": %zu", bytes);
    return mprotect((void *)address, bytes, PROT_READ | PROT_WRITE) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}
API(cuMemUnmap, CUdeviceptr address, size_t bytes) {
    log("alloc", "\"mapping\": \"unmap\", \"mapped_bytes\": %zu", bytes);
    LOCKED;
    state().device_memory.erase((char *)address);
    madvise((void *)address, bytes, MADV_DONTNEED);
    OK;
}
API(cuMemRelease, CUmemGenericAllocationHandle handle) {
    log("alloc", "\"frees\": true");
    free((void *)handle);
    OK;
}
API(cuMemGetAllocationGranularity, size_t *bytes, const CUmemAllocationProp *, CUmemAllocationGranularity_flags) {
    *bytes = 2 << 20;
    OK;
}

#define COPIES(infix, direction, To, From)                                                  \
    API(cuMemcpy##infix##_v2, To to, From from, size_t bytes) {                             \
        return copy(direction, (void *)to, (void *)from, bytes, nullptr, true);             \
    }                                                                                       \
    API(cuMemcpy##infix##Async_v2, To to, From from, size_t bytes, CUstream stream) {       \
        return copy(direction, (void *)to, (void *)from, bytes, stream, false);             \
    }
COPIES(HtoD, "host_to_device", CUdeviceptr, const void *)
COPIES(DtoH, "device_to_host", void *, CUdeviceptr)
COPIES(DtoD, "device_to_device", CUdeviceptr, CUdeviceptr)

API(cuStreamSynchronize, CUstream) { return synchronize("stream"); }
API(cuEventSynchronize, CUevent) { return synchronize("event"); }
API(cuCtxSynchronize) { return synchronize("device"); }

API(cuDeviceGetAttribute, int *value, CUdevice_attribute attribute, CUdevice) {
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 8; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 108; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: *value = 2048; break;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: *value = 65536; break;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: *value = 0x7fffffff; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = 49152; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *value = 166912; break;
    default: *value = 0;
    }
    OK;
}
API(cuFuncGetAttribute, int *value, CUfunction_attribute attribute, CUfunction) {
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : attribute == CU_FUNC_ATTRIBUTE_NUM_REGS ? 32 : 0;
    OK;
}
API(cuPointerGetAttribute, void *value, CUpointer_attribute, CUdeviceptr address) {
    *(CUdeviceptr *)value = address;
    OK;
}
API(cuInit, unsigned) { start_driver(); OK; }
API(cuCtxGetCurrent, CUcontext *context) { *context = (CUcontext)&state(); OK; }
API(cuCtxGetDevice, CUdevice *device) { *device = 0; OK; }
API(cuDeviceGet, CUdevice *device, int) { *device = 0; OK; }
API(cuDeviceGetCount, int *count) { *count = 1; OK; }
API(cuDriverGetVersion, int *version) { *version = CUDA_VERSION; OK; }
API(cuDevicePrimaryCtxGetState, CUdevice, unsigned *flags, int *active) { *flags = 0, *active = 1; OK; }
API(cuGetErrorString, CUresult, const char **text) { *text = "an error of the test double"; OK; }
// So that NVIDIA's own libraries, which torch loads too, give up on this driver at once.
API(cuGetExportTable, const void **, const CUuuid *) { return CUDA_ERROR_NOT_SUPPORTED; }
