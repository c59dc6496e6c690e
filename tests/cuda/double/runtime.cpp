// A TEST DOUBLE of libcudart.so.13. Like the real one it passes each call on to the driver, and
// gives a `<<<>>>` launch a handle of the driver's in place of the host stub's address.
#include "double.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <mutex>
#include <unordered_map>
#include <vector>

#define API(name, ...) extern "C" __attribute__((noipa)) cudaError_t name(__VA_ARGS__)
#define OK return cudaSuccess

namespace {
struct Registered {
    const char *name;
    CUfunction handle;
};
struct Configuration {
    dim3 grid, block;
    size_t shared;
    cudaStream_t stream;
};

std::mutex lock;
thread_local Configuration pushed;
thread_local volatile CUresult last_result;

std::unordered_map<const void *, Registered> &by_stub() {
    static auto *registered = new std::unordered_map<const void *, Registered>;
    return *registered;
}

CUfunction handle_of(const void *stub_or_handle) {
    std::lock_guard<std::mutex> guard(lock);
    auto found = by_stub().find(stub_or_handle);
    if (found == by_stub().end()) return (CUfunction)stub_or_handle;
    if (!found->second.handle) found->second.handle = double_new_kernel(found->second.name);
    return found->second.handle;
}

// The store keeps the driver's call from becoming a tail jump, which it never is in the real one.
cudaError_t checked(CUresult result) {
    last_result = result;
    return (cudaError_t)result;
}

template <class Pointer> cudaError_t make(Pointer *handle) {
    *handle = (Pointer)calloc(1, 64);
    OK;
}

cudaMemcpyKind resolve(cudaMemcpyKind kind, const void *to, const void *from) {
    if (kind != cudaMemcpyDefault) return kind;
    return cudaMemcpyKind(double_is_device_memory(to) + 2 * double_is_device_memory(from));
}
}  // namespace

extern "C" {
void **__cudaRegisterFatBinary(void *) { return (void **)calloc(1, 8); }
void __cudaRegisterFunction(void **, const char *stub, char *, const char *name) {
    std::lock_guard<std::mutex> guard(lock);
    by_stub()[stub] = {name, nullptr};
}
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
    pushed = {grid, block, shared, stream};
    return 0;
}
const char *cudaGetErrorString(cudaError_t) { return "an error of the test double"; }
const char *cudaGetErrorName(cudaError_t) { return "cudaErrorOfTheTestDouble"; }
}
API(__cudaPopCallConfiguration, dim3 *grid, dim3 *block, size_t *shared, cudaStream_t *stream) {
    *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared, *stream = pushed.stream;
    OK;
}
API(__cudaGetKernel, cudaKernel_t *kernel, const void *stub) { *kernel = (cudaKernel_t)handle_of(stub); OK; }

API(cudaLaunchKernel, const void *function, dim3 g, dim3 b, void **arguments, size_t shared, cudaStream_t stream) {
    return checked(cuLaunchKernel(handle_of(function), g.x, g.y, g.z, b.x, b.y, b.z, shared, stream, arguments, nullptr));
}
API(__cudaLaunchKernel, cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}
API(cudaLaunchKernelExC, const cudaLaunchConfig_t *c, const void *function, void **arguments) {
    dim3 g = c->gridDim, b = c->blockDim;
    CUlaunchConfig config = {g.x, g.y, g.z, b.x, b.y, b.z, (unsigned)c->dynamicSmemBytes, c->stream};
    return checked(cuLaunchKernelEx(&config, handle_of(function), arguments, nullptr));
}

API(cudaMalloc, void **address, size_t bytes) { return checked(cuMemAlloc((CUdeviceptr *)address, bytes)); }
API(cudaFree, void *address) { return checked(cuMemFree((CUdeviceptr)address)); }
API(cudaHostAlloc, void **address, size_t bytes, unsigned flags) { return checked(cuMemHostAlloc(address, bytes, flags)); }
API(cudaFreeHost, void *address) { return checked(cuMemFreeHost(address)); }
API(cudaMemsetAsync, void *address, int value, size_t bytes, cudaStream_t) { memset(address, value, bytes); OK; }
API(cudaMemcpyAsync, void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
    switch (resolve(kind, to, from)) {
    case cudaMemcpyHostToDevice: return checked(cuMemcpyHtoDAsync((CUdeviceptr)to, from, bytes, stream));
    case cudaMemcpyDeviceToHost: return checked(cuMemcpyDtoHAsync(to, (CUdeviceptr)from, bytes, stream));
    default: return checked(cuMemcpyDtoDAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream));
    }
}
API(cudaMemcpy, void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    switch (resolve(kind, to, from)) {
    case cudaMemcpyHostToDevice: return checked(cuMemcpyHtoD((CUdeviceptr)to, from, bytes));
    case cudaMemcpyDeviceToHost: return checked(cuMemcpyDtoH(to, (CUdeviceptr)from, bytes));
    default: return checked(cuMemcpyDtoD((CUdeviceptr)to, (CUdeviceptr)from, bytes));
    }
}

API(cudaStreamSynchronize, cudaStream_t stream) { return checked(cuStreamSynchronize(stream)); }
API(cudaEventSynchronize, cudaEvent_t event) { return checked(cuEventSynchronize(event)); }
API(cudaDeviceSynchronize) { return checked(cuCtxSynchronize()); }
API(cudaStreamCreate, cudaStream_t *stream) { return make(stream); }
API(cudaStreamCreateWithFlags, cudaStream_t *stream, unsigned) { return make(stream); }
API(cudaStreamCreateWithPriority, cudaStream_t *stream, unsigned, int) { return make(stream); }
API(cudaEventCreate, cudaEvent_t *event) { return make(event); }
API(cudaEventCreateWithFlags, cudaEvent_t *event, unsigned) { return make(event); }
API(cudaEventRecord, cudaEvent_t event, cudaStream_t stream) { return checked(cuEventRecord(event, stream)); }
API(cudaEventRecordWithFlags, cudaEvent_t event, cudaStream_t stream, unsigned) { return checked(cuEventRecord(event, stream)); }
API(cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags) { return checked(cuStreamWaitEvent(stream, event, flags)); }
API(cudaEventElapsedTime, float *milliseconds, cudaEvent_t, cudaEvent_t) { *milliseconds = 1; OK; }

API(cudaStreamBeginCapture, cudaStream_t stream, cudaStreamCaptureMode mode) {
    return checked(cuStreamBeginCapture(stream, (CUstreamCaptureMode)mode));
}
API(cudaStreamEndCapture, cudaStream_t stream, cudaGraph_t *graph) { return checked(cuStreamEndCapture(stream, graph)); }
API(cudaStreamIsCapturing, cudaStream_t stream, cudaStreamCaptureStatus *status) {
    *status = (cudaStreamCaptureStatus)double_capture_of(stream, nullptr, nullptr);
    OK;
}
API(cudaStreamGetCaptureInfo, cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id,
    cudaGraph_t *graph, const cudaGraphNode_t **, const cudaGraphEdgeData **, size_t *dependencies) {
    *status = (cudaStreamCaptureStatus)double_capture_of(stream, id, (void **)graph);
    if (dependencies) *dependencies = 0;
    OK;
}
API(cudaGraphGetNodes, cudaGraph_t, cudaGraphNode_t *, size_t *count) { *count = 1; OK; }
API(cudaGraphInstantiateWithFlags, cudaGraphExec_t *executable, cudaGraph_t graph, unsigned long long) {
    *executable = (cudaGraphExec_t)graph;
    OK;
}
API(cudaGraphLaunch, cudaGraphExec_t executable, cudaStream_t stream) { return checked(cuGraphLaunch(executable, stream)); }

API(cudaGetDeviceCount, int *count) { *count = 1; return checked(cuInit(0)); }
API(cudaGetDevice, int *device) { *device = 0; OK; }
API(cudaDriverGetVersion, int *version) { *version = CUDA_VERSION; OK; }
API(cudaRuntimeGetVersion, int *version) { *version = CUDART_VERSION; OK; }
API(cudaDeviceGetStreamPriorityRange, int *least, int *greatest) { *least = 0, *greatest = -3; OK; }
API(cudaMemGetInfo, size_t *free, size_t *total) { *free = *total = 16ul << 30; OK; }
API(cudaDeviceGetAttribute, int *value, cudaDeviceAttr attribute, int device) {
    return checked(cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}
API(cudaGetDeviceProperties, cudaDeviceProp *p, int) {
    *p = {};
    strcpy(p->name, "Test double");
    p->major = 8, p->multiProcessorCount = 108, p->warpSize = 32, p->totalGlobalMem = 16ul << 30;
    p->maxThreadsPerBlock = p->maxThreadsDim[0] = p->maxThreadsDim[1] = 1024, p->maxThreadsDim[2] = 64;
    p->maxGridSize[0] = 0x7fffffff, p->maxGridSize[1] = p->maxGridSize[2] = 65535;
    p->maxThreadsPerMultiProcessor = 2048, p->maxBlocksPerMultiProcessor = 32;
    p->regsPerBlock = p->regsPerMultiprocessor = 65536, p->l2CacheSize = 40 << 20;
    p->sharedMemPerBlock = 49152, p->sharedMemPerBlockOptin = p->sharedMemPerMultiprocessor = 166912;
    OK;
}
API(cudaFuncGetAttributes, cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024, attributes->numRegs = 32;
    attributes->ptxVersion = attributes->binaryVersion = 80;
    OK;
}
API(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int *blocks, const void *, int, size_t, unsigned) { *blocks = 2; OK; }
API(cudaPointerGetAttributes, cudaPointerAttributes *attributes, const void *address) {
    *attributes = {double_is_device_memory(address) ? cudaMemoryTypeDevice : cudaMemoryTypeUnregistered};
    OK;
}
API(cudaGetDriverEntryPointByVersion, const char *name, void **function, unsigned, unsigned long long,
    cudaDriverEntryPointQueryResult *found) {
    *function = dlsym(RTLD_DEFAULT, name);
    if (found) *found = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    OK;
}
