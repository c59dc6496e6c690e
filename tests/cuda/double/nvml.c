/* A TEST DOUBLE of libnvidia-ml.so.1, with three GPUs. The process whose pid is in the file that
 * NVML_DOUBLE_PID names runs on the second, which is throttled, and on the third, which like a GPU
 * under MIG tells little. The first is another job's. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9 };
#define GPU ((intptr_t)gpu - 1)
#define GIB (1ull << 30)

struct process { unsigned pid; uint64_t used; unsigned instance, compute_instance; };
struct memory { unsigned version; uint64_t total, reserved, free, used; };

int nvmlInitWithFlags(unsigned flags) { return getenv("NVML_DOUBLE_PID") ? 0 : DRIVER_NOT_LOADED; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, intptr_t *gpu) { *gpu = index + 1; return 0; }
int nvmlDeviceGetName(void *gpu, char *name, unsigned size) { strcpy(name, "Test double"); return 0; }
int nvmlDeviceGetUUID(void *gpu, char *uuid, unsigned size) { sprintf(uuid, "GPU-%d", (int)GPU); return 0; }

int nvmlDeviceGetComputeRunningProcesses_v3(void *gpu, unsigned *count, struct process *processes)
{
	FILE *file = fopen(getenv("NVML_DOUBLE_PID"), "r");
	unsigned pid = 0;

	if (file)
		fscanf(file, "%u", &pid), fclose(file);
	*count = 1;
	if (!processes)
		return INSUFFICIENT_SIZE;
	*processes = (struct process){GPU ? pid : 0, GPU == 2 ? UINT64_MAX : 50 * GIB};
	return 0;
}

int nvmlDeviceGetMemoryInfo_v2(void *gpu, struct memory *memory)
{
	memory->total = 80 * GIB, memory->used = 60 * GIB;
	return 0;
}

int nvmlDeviceGetUtilizationRates(void *gpu, unsigned *rates) { *rates = 87; return GPU == 2 ? NOT_SUPPORTED : 0; }
int nvmlDeviceGetClockInfo(void *gpu, int clock, unsigned *mhz) { *mhz = 1410; return GPU == 2 ? NOT_SUPPORTED : 0; }

/* Idle, which is no throttling, and the power cap. */
int nvmlDeviceGetCurrentClocksThrottleReasons(void *gpu, uint64_t *bits) { *bits = 1 | 4; return GPU == 2 ? NOT_SUPPORTED : 0; }
