// Compiles only if probes/device/layouts.h agrees with NVIDIA's headers. The test names the newest
// version of each record as Kernel, Memcpy, Memset and MemcpyPtoP.
#include <cupti_activity.h>
#include <cupti_version.h>

#include <cstddef>

#include "layouts.h"

#define SAME(ours, theirs) static_assert((long)ours == (long)theirs, #ours)
#define AT(ours, Record, member, size) \
    static_assert(ours == offsetof(Record, member) && sizeof(Record::member) == size, #ours " in " #Record)

static_assert(OLDEST_CUPTI <= CUPTI_API_VERSION && CUPTI_API_VERSION < FIRST_UNKNOWN_CUPTI, "version");
SAME(RESULT_NO_MORE_RECORDS, CUPTI_ERROR_MAX_LIMIT_REACHED);
SAME(RESULT_TAKEN, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
SAME(DOMAIN_DRIVER, CUPTI_CB_DOMAIN_DRIVER_API);
SAME(DOMAIN_RUNTIME, CUPTI_CB_DOMAIN_RUNTIME_API);
SAME(THREAD_ID_OF_SYSTEM, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
SAME(FLUSH_FORCED, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
SAME(KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY);
SAME(KIND_MEMSET, CUPTI_ACTIVITY_KIND_MEMSET);
SAME(KIND_DRIVER, CUPTI_ACTIVITY_KIND_DRIVER);
SAME(KIND_RUNTIME, CUPTI_ACTIVITY_KIND_RUNTIME);
SAME(KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
SAME(KIND_PEER_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2);

#define WORK(Record) AT(0, Record, kind, 4); AT(WORK_START, Record, start, 8); AT(WORK_END, Record, end, 8)
WORK(Kernel);
AT(KERNEL_DEVICE, Kernel, deviceId, 4);
AT(KERNEL_STREAM, Kernel, streamId, 4);
AT(KERNEL_GRID, Kernel, gridX, 4);
AT(KERNEL_GRID + 8, Kernel, gridZ, 4);
AT(KERNEL_BLOCK, Kernel, blockX, 4);
AT(KERNEL_BLOCK + 8, Kernel, blockZ, 4);
AT(KERNEL_CORRELATION, Kernel, correlationId, 4);
AT(KERNEL_NAME, Kernel, name, 8);
AT(KERNEL_GRAPH, Kernel, graphId, 4);

#define COPY(Record) WORK(Record); AT(COPY_BYTES, Record, bytes, 8); AT(COPY_DEVICE, Record, deviceId, 4); AT(COPY_STREAM, Record, streamId, 4)
COPY(Memcpy);
AT(COPY_KIND, Memcpy, copyKind, 1);
AT(COPY_CORRELATION, Memcpy, correlationId, 4);
AT(MEMCPY_GRAPH, Memcpy, graphId, 4);
COPY(Memset);
AT(COPY_CORRELATION, Memset, correlationId, 4);
AT(MEMSET_GRAPH, Memset, graphId, 4);
COPY(MemcpyPtoP);
AT(COPY_KIND, MemcpyPtoP, copyKind, 1);
AT(PEER_CORRELATION, MemcpyPtoP, correlationId, 4);
AT(PEER_GRAPH, MemcpyPtoP, graphId, 4);

AT(CALL_ID, CUpti_ActivityAPI, cbid, 4);
AT(CALL_START, CUpti_ActivityAPI, start, 8);
AT(CALL_END, CUpti_ActivityAPI, end, 8);
AT(CALL_THREAD, CUpti_ActivityAPI, threadId, 4);
AT(CALL_CORRELATION, CUpti_ActivityAPI, correlationId, 4);
