// Calls of NVIDIA's runtime. With no GPU each fails, after a probe has read its arguments.
#include "expect.h"

#define CALL(kind, attrs, function, ...) (expect(kind, NAME(function), attrs), function(__VA_ARGS__))
#define COPY(...) CALL("memcpy", __VA_ARGS__)
#define ALLOC(...) CALL("alloc", __VA_ARGS__)

__global__ void scale(float *data, float factor) { *data *= factor; }
extern "C" __global__ void unmangled(float *data) { *data = 1; }
static __global__ void file_local(float *data) { *data = 2; }
namespace demo {
template <class Number, int Width> __global__ void tile(Number *data) { *data = Width; }
template <class Work> __global__ void apply(float *data, Work work) { *data = work(*data); }
}  // namespace demo
namespace {
__global__ void hidden(float *data) { *data = 3; }
}  // namespace
__device__ char symbol[64];

static const cudaStream_t stream = (cudaStream_t)STREAM;
static const dim3 grid(70000, 2, 3), block(4, 5, 6);

static void launched(const char *name, const char *short_name, const char *api = NAME(cudaLaunchKernel)) {
    expect("launch", name, ATTRS(SHAPES, ON_STREAM) + std::string(", \"short_name\": \"") + short_name + "\", \"api\": \"" + api + '"');
}

void with_lambda(float *data) {
    demo::apply<<<grid, block, 77, stream>>>(data, [] __host__ __device__(float x) { return x + 1; });
}

extern "C" const char *launches() {
    float *data = nullptr;
    launched("scale(float*, float)", "scale");
    scale<<<grid, block, 77, stream>>>(data, 2);
    launched("unmangled", "unmangled");
    unmangled<<<grid, block, 77, stream>>>(data);
    launched("file_local(float*)", "file_local");
    file_local<<<grid, block, 77, stream>>>(data);
    launched("(anonymous namespace)::hidden(float*)", "hidden");
    hidden<<<grid, block, 77, stream>>>(data);
    launched("void demo::tile<float, 8>(float*)", "tile");
    demo::tile<float, 8><<<grid, block, 77, stream>>>(data);
    launched("void demo::tile<float, 16>(float*)", "tile");
    demo::tile<float, 16><<<grid, block, 77, stream>>>(data);
    launched("void demo::apply<with_lambda(float*)::'lambda'(float)>(float*, with_lambda(float*)::'lambda'(float))", "apply<with_lambda>");
    with_lambda(data);

    launched("scale(float*, float)", "scale", NAME(cudaLaunchKernelExC));
    cudaLaunchConfig_t config = {grid, block, 77, stream};
    cudaLaunchKernelEx(&config, scale, data, 2.f);
    expect("launch", "unmangled", ATTRS("grid": [1, 1, 1], "block": [32, 1, 1], "shared_bytes": 0, "stream": DEFAULT_STREAM,
                                        "short_name": "unmangled", "api": NAME(cudaLaunchKernel)));
    unmangled<<<1, 32>>>(data);
    return take_expected();
}

static void copies() {
    char *p = nullptr;
    cudaArray_t array = (cudaArray_t)8;
    const cudaMemcpyKind up = cudaMemcpyHostToDevice, down = cudaMemcpyDeviceToHost, across = cudaMemcpyDeviceToDevice;
    COPY(BLOCKING(host_to_device, 5000000000), cudaMemcpy, p, p, 5000000000, up);
    COPY(BLOCKING(host_to_host, 1), cudaMemcpy, p, p, 1, cudaMemcpyHostToHost);
    COPY(BLOCKING(unknown, 2), cudaMemcpy, p, p, 2, cudaMemcpyDefault);
    COPY(ASYNC(device_to_host, 11), cudaMemcpyAsync, p, p, 11, down, stream);
    COPY(ATTRS(WAY(device_to_host), "bytes": 3, "blocking": false, "stream": 0), cudaMemcpyAsync, p, p, 3, down, cudaStreamLegacy);
    COPY(BLOCKING(device_to_device, 12), cudaMemcpyPeer, p, 1, p, 2, 12);
    COPY(ASYNC(device_to_device, 13), cudaMemcpyPeerAsync, p, 1, p, 2, 13, stream);
    COPY(BLOCKING(host_to_device, 14), cudaMemcpyToSymbol, symbol, p, 14, 9, up);
    COPY(ASYNC(host_to_device, 15), cudaMemcpyToSymbolAsync, symbol, p, 15, 9, up, stream);
    COPY(BLOCKING(device_to_host, 16), cudaMemcpyFromSymbol, p, symbol, 16, 9, down);
    COPY(ASYNC(device_to_host, 17), cudaMemcpyFromSymbolAsync, p, symbol, 17, 9, down, stream);
    COPY(BLOCKING(host_to_device, 18), cudaMemcpyToArray, array, 8, 9, p, 18, up);
    COPY(ASYNC(host_to_device, 19), cudaMemcpyToArrayAsync, array, 8, 9, p, 19, up, stream);
    COPY(BLOCKING(device_to_host, 20), cudaMemcpyFromArray, p, array, 8, 9, 20, down);
    COPY(ASYNC(device_to_host, 21), cudaMemcpyFromArrayAsync, p, array, 8, 9, 21, down, stream);
    COPY(BLOCKING(device_to_device, 22), cudaMemcpyArrayToArray, array, 8, 9, array, 8, 9, 22, across);
    COPY(BLOCKING(host_to_device, 35), cudaMemcpy2D, p, 64, p, 32, 5, 7, up);
    COPY(ASYNC(host_to_device, 35), cudaMemcpy2DAsync, p, 64, p, 32, 5, 7, up, stream);
    COPY(BLOCKING(host_to_device, 35), cudaMemcpy2DToArray, array, 8, 9, p, 32, 5, 7, up);
    COPY(ASYNC(host_to_device, 35), cudaMemcpy2DToArrayAsync, array, 8, 9, p, 32, 5, 7, up, stream);
    COPY(BLOCKING(device_to_host, 35), cudaMemcpy2DFromArray, p, 32, array, 8, 9, 5, 7, down);
    COPY(ASYNC(device_to_host, 35), cudaMemcpy2DFromArrayAsync, p, 32, array, 8, 9, 5, 7, down, stream);
    COPY(BLOCKING(device_to_device, 35), cudaMemcpy2DArrayToArray, array, 8, 9, array, 8, 9, 5, 7, across);

    cudaMemcpy3DParms box = {};
    box.extent = {3, 5, 7}, box.kind = down;
    COPY(BLOCKING(device_to_host, 105), cudaMemcpy3D, &box);
    COPY(ASYNC(device_to_host, 105), cudaMemcpy3DAsync, &box, stream);
    box.dstArray = array;
    COPY(ATTRS(WAY(device_to_host), "blocking": true), cudaMemcpy3D, &box);
    COPY(ATTRS(WAY(unknown), "blocking": true), cudaMemcpy3D, nullptr);
    cudaMemcpy3DPeerParms peer = {};
    peer.extent = {3, 5, 7}, peer.srcDevice = 1;
    COPY(BLOCKING(device_to_device, 105), cudaMemcpy3DPeer, &peer);
    COPY(ASYNC(device_to_device, 105), cudaMemcpy3DPeerAsync, &peer, stream);

    void *pointers[3] = {};
    size_t sizes[] = {100, 20, 3, 4000};
#if CUDART_VERSION < 13000
    COPY(ASYNC(unknown, 123), cudaMemcpyBatchAsync, pointers, pointers, sizes, 3, nullptr, nullptr, 0, sizes, stream);
    COPY(ATTRS(WAY(unknown), "blocking": false, ON_STREAM), cudaMemcpy3DBatchAsync, 1, nullptr, sizes, 0, stream);
#else
    COPY(ASYNC(unknown, 123), cudaMemcpyBatchAsync, pointers, (const void *const *)pointers, sizes, 3, nullptr, nullptr, 0, stream);
    COPY(ATTRS(WAY(unknown), "blocking": false, ON_STREAM), cudaMemcpy3DBatchAsync, 1, nullptr, 0, stream);
#endif
}

// In a .cu file, the headers lead every call of this to the form without _ptsz.
cudaError_t graph_launch(cudaGraphExec_t, cudaStream_t) asm(NAME(cudaGraphLaunch));

extern "C" const char *other_calls() {
    void *p = nullptr, *arguments[] = {&p};
    size_t pitch;
    cudaArray_t array;
    cudaGraph_t graph;
    copies();
    ALLOC(SIZED(5000000000), cudaMalloc, &p, 5000000000);
    ALLOC(SIZED(31), cudaMallocManaged, &p, 31, cudaMemAttachGlobal);
    ALLOC(PINNED(32), cudaMallocHost, &p, 32);
    ALLOC(PINNED(33), cudaHostAlloc, &p, 33, 0);
    ALLOC(ATTRS("bytes": 34, ON_STREAM), cudaMallocAsync, &p, 34, stream);
    ALLOC(ATTRS("bytes": 35, ON_STREAM), cudaMallocFromPoolAsync, &p, 35, (cudaMemPool_t)8, stream);
    ALLOC("", cudaMallocPitch, &p, &pitch, 5, 7);
    ALLOC("", cudaMallocArray, &array, nullptr, 5, 7);
    ALLOC(ATTRS("frees": true, "waits_for": "device"), cudaFree, p);
    ALLOC(ATTRS("frees": true, "pinned": true, "waits_for": "device"), cudaFreeHost, p);
    ALLOC(ATTRS("frees": true, ON_STREAM), cudaFreeAsync, p, stream);
    CALL("sync", ATTRS("waits_for": "stream", ON_STREAM), cudaStreamSynchronize, stream);
    CALL("sync", ATTRS("waits_for": "stream", "stream": DEFAULT_STREAM), cudaStreamSynchronize, nullptr);
    CALL("sync", ATTRS("waits_for": "event"), cudaEventSynchronize, nullptr);
    CALL("sync", ATTRS("waits_for": "device"), cudaDeviceSynchronize);

    launched("unmangled", "unmangled", NAME(cudaLaunchCooperativeKernel));
    cudaLaunchCooperativeKernel((void *)unmangled, grid, block, arguments, 77, stream);
    expect("launch", "unnamed", ATTRS(SHAPES, ON_STREAM, "api": NAME(cudaLaunchKernel), "library": "libprogram.so"));
    cudaLaunchKernel(&pitch, grid, block, arguments, 77, stream);
    expect("range", "graph capture", "");
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    cudaStreamEndCapture(stream, &graph);
    expect("launch", "graph replay", ATTRS(ON_STREAM, "graph": "replay", "api": NAME(cudaGraphLaunch)));
    graph_launch(nullptr, stream);
    return take_expected();
}
