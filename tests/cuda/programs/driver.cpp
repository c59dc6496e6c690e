// Calls of NVIDIA's driver. It is never initialised, so each fails.
#include <cuda.h>
#include <sys/mman.h>

#include "expect.h"

#define CALL(kind, attrs, function, ...) LOOKED_UP(driver, kind, NAME(function), attrs, function, __VA_ARGS__)
#define COPY(...) CALL("memcpy", __VA_ARGS__)
#define ALLOC(...) CALL("alloc", __VA_ARGS__)
#define LAUNCH(name, attrs, function, ...) \
    LOOKED_UP(driver, "launch", name, attrs + std::string(", \"api\": \"" NAME(function) "\""), function, __VA_ARGS__)

static void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
// The driver looks at a stream before it gives up.
static const CUstream stream = (CUstream)mmap((void *)STREAM, 1 << 20, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);

static void launches() {
    // Forged as cuFuncGetName expects it. A driver without that function must not be believed.
    static struct { int type; const char *name; char rest[4096]; } record = {1, "_Z6forgedPf"};
    CUfunction function = (CUfunction)&record;
    bool has_names = dlsym(driver, "cuFuncGetName");
    const char *name = has_names ? "forged(float*)" : "unnamed";
    std::string shapes = ATTRS(SHAPES) + std::string(has_names ? ", \"short_name\": \"forged\"" : ", \"library\": \"libprogram.so\"");
    std::string plain = shapes + ", " ATTRS(ON_STREAM);
    CUlaunchConfig config = {70000, 2, 3, 4, 5, 6, 77, stream};
    CUgraph graph;

    LAUNCH(name, plain, cuLaunchKernel, function, 70000, 2, 3, 4, 5, 6, 77, stream, nullptr, nullptr);
    LAUNCH(name, plain, cuLaunchCooperativeKernel, function, 70000, 2, 3, 4, 5, 6, 77, stream, nullptr);
    LAUNCH(name, plain, cuLaunchKernelEx, &config, function, nullptr, nullptr);
    LAUNCH(name, shapes + ", " ATTRS("stream": DEFAULT_STREAM), cuLaunchKernel, function, 70000, 2, 3, 4, 5, 6, 77, nullptr, nullptr, nullptr);
    ((decltype(&cuStreamBeginCapture))dlsym(driver, NAME(cuStreamBeginCapture)))(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    LAUNCH(name, plain + ", " ATTRS("graph": "captured"), cuLaunchKernelEx, &config, function, nullptr, nullptr);
    ((decltype(&cuStreamEndCapture))dlsym(driver, NAME(cuStreamEndCapture)))(stream, &graph);
    LAUNCH(name, plain, cuLaunchKernelEx, &config, function, nullptr, nullptr);
    LAUNCH("graph replay", ATTRS(ON_STREAM, "graph": "replay"), cuGraphLaunch, nullptr, stream);
}

template <class Box> static Box box_of(CUmemorytype from, CUmemorytype to) {
    Box box = {};
    box.srcMemoryType = from, box.dstMemoryType = to, box.WidthInBytes = 5, box.Height = 7;
    return box;
}

static void copies() {
    char *host = nullptr;
    CUarray array = nullptr;
    COPY(BLOCKING(unknown, 10), cuMemcpy, 1, 2, 10);
    COPY(ASYNC(unknown, 11), cuMemcpyAsync, 1, 2, 11, stream);
    COPY(BLOCKING(device_to_device, 12), cuMemcpyPeer, 1, nullptr, 2, nullptr, 12);
    COPY(ASYNC(device_to_device, 13), cuMemcpyPeerAsync, 1, nullptr, 2, nullptr, 13, stream);
    COPY(BLOCKING(host_to_device, 5000000000), cuMemcpyHtoD, 1, host, 5000000000);
    COPY(ASYNC(host_to_device, 15), cuMemcpyHtoDAsync, 1, host, 15, stream);
    COPY(BLOCKING(device_to_host, 16), cuMemcpyDtoH, host, 1, 16);
    COPY(ASYNC(device_to_host, 17), cuMemcpyDtoHAsync, host, 1, 17, stream);
    COPY(BLOCKING(device_to_device, 18), cuMemcpyDtoD, 1, 2, 18);
    COPY(ASYNC(device_to_device, 19), cuMemcpyDtoDAsync, 1, 2, 19, stream);
    COPY(BLOCKING(host_to_device, 20), cuMemcpyHtoA, array, 1, host, 20);
    COPY(ASYNC(host_to_device, 21), cuMemcpyHtoAAsync, array, 1, host, 21, stream);
    COPY(BLOCKING(device_to_host, 22), cuMemcpyAtoH, host, array, 1, 22);
    COPY(ASYNC(device_to_host, 23), cuMemcpyAtoHAsync, host, array, 1, 23, stream);
    COPY(BLOCKING(device_to_device, 24), cuMemcpyDtoA, array, 1, 2, 24);
    COPY(BLOCKING(device_to_device, 25), cuMemcpyAtoD, 1, array, 2, 25);
    COPY(BLOCKING(device_to_device, 26), cuMemcpyAtoA, array, 1, array, 2, 26);

    auto flat = box_of<CUDA_MEMCPY2D>(CU_MEMORYTYPE_HOST, CU_MEMORYTYPE_ARRAY);
    COPY(BLOCKING(host_to_device, 35), cuMemcpy2D, &flat);
    COPY(ASYNC(host_to_device, 35), cuMemcpy2DAsync, &flat, stream);
    flat.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
    COPY(BLOCKING(unknown, 35), cuMemcpy2DUnaligned, &flat);
    auto box = box_of<CUDA_MEMCPY3D>(CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST);
    auto peer = box_of<CUDA_MEMCPY3D_PEER>(CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_DEVICE);
    box.Depth = peer.Depth = 3;
    COPY(BLOCKING(device_to_host, 105), cuMemcpy3D, &box);
    COPY(ASYNC(device_to_host, 105), cuMemcpy3DAsync, &box, stream);
    COPY(BLOCKING(device_to_device, 105), cuMemcpy3DPeer, &peer);
    COPY(ASYNC(device_to_device, 105), cuMemcpy3DPeerAsync, &peer, stream);

    CUdeviceptr pointers[3] = {};
    size_t sizes[] = {100, 20, 3, 4000}, failed;
#if CUDA_VERSION < 13000
    COPY(ASYNC(unknown, 123), cuMemcpyBatchAsync, pointers, pointers, sizes, 3, nullptr, nullptr, 0, &failed, stream);
    COPY(ATTRS(WAY(unknown), "blocking": false, ON_STREAM), cuMemcpy3DBatchAsync, 1, nullptr, &failed, 0, stream);
#else
    COPY(ASYNC(unknown, 123), cuMemcpyBatchAsync, pointers, pointers, sizes, 3, nullptr, nullptr, 0, stream);
    COPY(ATTRS(WAY(unknown), "blocking": false, ON_STREAM), cuMemcpy3DBatchAsync, 1, nullptr, 0, stream);
    CALL("sync", ATTRS("waits_for": "device"), cuCtxSynchronize_v2, nullptr);
#endif
}

extern "C" const char *calls() {
    CUdeviceptr address;
    CUmemGenericAllocationHandle handle;
    void *host;
    size_t pitch;
    launches();
    copies();
    ALLOC(SIZED(5000000000), cuMemAlloc, &address, 5000000000);
    ALLOC(SIZED(31), cuMemAllocManaged, &address, 31, 1);
    ALLOC(PINNED(32), cuMemAllocHost, &host, 32);
    ALLOC(PINNED(33), cuMemHostAlloc, &host, 33, 0);
    ALLOC(ATTRS("bytes": 34, ON_STREAM), cuMemAllocAsync, &address, 34, stream);
    ALLOC(ATTRS("bytes": 35, ON_STREAM), cuMemAllocFromPoolAsync, &address, 35, nullptr, stream);
    ALLOC(SIZED(36), cuMemCreate, &handle, 36, nullptr, 0);
    ALLOC("", cuMemAllocPitch, &address, &pitch, 5, 7, 4);
    ALLOC(ATTRS("frees": true, "waits_for": "device"), cuMemFree, 1);
    ALLOC(ATTRS("mapping": "map", "mapped_bytes": 4096), cuMemMap, 1, 4096, 0, 1, 0);
    ALLOC(ATTRS("mapping": "access", "mapped_bytes": 4096), cuMemSetAccess, 1, 4096, nullptr, 0);
    ALLOC(ATTRS("mapping": "unmap", "mapped_bytes": 4096), cuMemUnmap, 1, 4096);
    ALLOC(FREES, cuMemRelease, 1);
    ALLOC(ATTRS("frees": true, "pinned": true, "waits_for": "device"), cuMemFreeHost, nullptr);
    ALLOC(ATTRS("frees": true, ON_STREAM), cuMemFreeAsync, 1, stream);
    CALL("sync", ATTRS("waits_for": "stream", ON_STREAM), cuStreamSynchronize, stream);
    CALL("sync", ATTRS("waits_for": "event"), cuEventSynchronize, nullptr);
    CALL("sync", ATTRS("waits_for": "device"), cuCtxSynchronize);
    return take_expected();
}
