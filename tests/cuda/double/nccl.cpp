// A TEST DOUBLE of libnccl.so.2, for a world of one. Each collective launches one kernel,
// at once or at the end of its group.
#include "double.h"

#include <cstdlib>
#include <cstring>
#include <vector>

#define API(name, ...) extern "C" __attribute__((noipa)) int name(__VA_ARGS__)

namespace {
thread_local int depth;
thread_local std::vector<CUstream> grouped;

int launch(CUstream stream) {
    static CUfunction kernel = [] {
        CUfunction function;
        cuModuleGetFunction(&function, (CUmodule)&launch, "double_nccl_kernel");
        return function;
    }();
    CUlaunchConfig config = {2, 1, 1, 640, 1, 1, 0, stream};
    volatile int result = cuLaunchKernelEx(&config, kernel, nullptr, nullptr);
    return result;
}

int enqueue(const char *operation, size_t count, int type, void *communicator, CUstream stream) {
    double_log_collective(operation, count, type, communicator, stream);
    if (!depth) return launch(stream);
    grouped.push_back(stream);
    return 0;
}
}  // namespace

API(ncclGroupStart) { depth++; return 0; }
API(ncclGroupEnd) {
    if (--depth) return 0;
    for (CUstream stream : grouped) launch(stream);
    grouped.clear();
    return 0;
}
API(ncclGetVersion, int *version) { *version = 23007; return 0; }
API(ncclGetUniqueId, void *id) { memset(id, 1, 128); return 0; }
API(ncclCommInitRank, void **communicator) { *communicator = calloc(1, 64); return 0; }
API(ncclCommInitRankConfig, void **communicator) { return ncclCommInitRank(communicator); }
API(ncclCommGetAsyncError, void *, int *error) { *error = 0; return 0; }
API(ncclCommCount, void *, int *count) { *count = 1; return 0; }
API(ncclCommUserRank, void *, int *rank) { *rank = 0; return 0; }
API(ncclAllReduce, void *, void *, size_t count, int type, int, void *communicator, CUstream stream) {
    return enqueue("all_reduce", count, type, communicator, stream);
}
API(ncclBroadcast, void *, void *, size_t count, int type, int, void *communicator, CUstream stream) {
    return enqueue("broadcast", count, type, communicator, stream);
}
API(ncclBcast, void *buffer, size_t count, int type, int root, void *communicator, CUstream stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}
API(ncclAllGather, void *, void *, size_t count, int type, void *communicator, CUstream stream) {
    return enqueue("all_gather", count, type, communicator, stream);
}
API(ncclReduceScatter, void *, void *, size_t count, int type, int, void *communicator, CUstream stream) {
    return enqueue("reduce_scatter", count, type, communicator, stream);
}
