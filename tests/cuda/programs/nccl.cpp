// Calls of the real NCCL, which finds that the communicator is none of its own and refuses them.
#include <nccl.h>

#include "expect.h"

#define CALL(function, operation, attrs, ...)                                                  \
    expect("collective", #function, common + "\"operation\": \"" #operation "\", " + attrs); \
    function(__VA_ARGS__, communicator, (cudaStream_t)STREAM)
#define OF(type, size) "dtype": #type, "bytes": size

extern "C" const char *calls() {
    static char zeros[4 << 20];
    ncclComm_t communicator = (ncclComm_t)zeros;
    std::string common = ATTRS(ON_STREAM, "backend": "nccl", "communicator": ) + std::to_string((size_t)zeros) + ", ";
    CALL(ncclAllReduce, all_reduce, ATTRS(OF(float32, 20000000000)), zeros, zeros, 5000000000, ncclFloat32, ncclMax);
    CALL(ncclBroadcast, broadcast, ATTRS(OF(bfloat16, 20), "root": 3), zeros, zeros, 10, ncclBfloat16, 3);
    CALL(ncclReduce, reduce, ATTRS(OF(int64, 80), "root": 3), zeros, zeros, 10, ncclInt64, ncclProd, 3);
    CALL(ncclAllGather, all_gather, ATTRS(OF(float16, 20)), zeros, zeros, 10, ncclFloat16);
    CALL(ncclReduceScatter, reduce_scatter, ATTRS(OF(float64, 80)), zeros, zeros, 10, ncclFloat64, ncclProd);
    CALL(ncclAlltoAll, all_to_all, ATTRS(OF(int32, 40)), zeros, zeros, 10, ncclInt32);
    CALL(ncclGather, gather, ATTRS(OF(uint8, 10), "root": 3), zeros, zeros, 10, ncclUint8, 3);
    CALL(ncclScatter, scatter, ATTRS(OF(float8_e4m3fn, 10), "root": 3), zeros, zeros, 10, ncclFloat8e4m3, 3);
    CALL(ncclSend, send, ATTRS(OF(int8, 10), "peer": 3), zeros, 10, ncclInt8, 3);
    CALL(ncclRecv, recv, ATTRS(OF(float8_e5m2, 10), "peer": 3), zeros, 10, ncclFloat8e5m2, 3);
    CALL(ncclSend, send, ATTRS("peer": 3), zeros, 10, ncclNumTypes, 3);
    expect("collective", "ncclBroadcast", common + ATTRS("operation": "broadcast", OF(uint32, 40), "root": 3));
    ncclBcast(zeros, 10, ncclUint32, 3, communicator, (cudaStream_t)STREAM);
    ncclGroupStart();
    expect("collective", "ncclGroupEnd", ATTRS("backend": "nccl", "phase": "group_end"));
    ncclGroupEnd();
    return take_expected();
}
