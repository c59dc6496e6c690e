/* Turns CUPTI's activity records into rows, through its first API, as torch.profiler does. */
#define _GNU_SOURCE
#include "activity.h"
#include "layouts.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Small, since CUPTI keeps a buffer until the device has finished all that is in it. */
#define BUFFER_BYTES (256 << 10)
#define MAX_CALL_ID 2048
#define CLOCK_TOLERANCE_NS 2000
#define COUNT(array) (sizeof(array) / sizeof(*(array)))

static struct {
	int (*GetVersion)(uint32_t *);
	int (*GetResultString)(int, const char **);
	int (*GetTimestamp)(uint64_t *);
	int (*GetCallbackName)(int, uint32_t, const char **);
	int (*Subscribe)(void **, void (*)(void), void *);
	int (*Unsubscribe)(void *);
	int (*GetThreadIdType)(int *);
	int (*SetThreadIdType)(int);
	int (*ActivityRegisterCallbacks)(void (*)(uint8_t **, size_t *, size_t *),
					 void (*)(void *, uint32_t, uint8_t *, size_t, size_t));
	int (*ActivityEnable)(int);
	int (*ActivityDisable)(int);
	int (*ActivityFlushAll)(uint32_t);
	int (*ActivityGetNextRecord)(uint8_t *, size_t, uint8_t **);
	int (*ActivityGetNumDroppedRecords)(void *, uint32_t, size_t *);
	int (*ActivityEnableDriverApi)(uint32_t, uint8_t); /* these two came with CUDA 12.5 */
	int (*ActivityEnableRuntimeApi)(uint32_t, uint8_t);
} cupti;

static const int WORK_KINDS[] = {KIND_CONCURRENT_KERNEL, KIND_MEMCPY, KIND_MEMSET, KIND_PEER_MEMCPY};
static uint8_t gives_work[DOMAIN_RUNTIME + 1][MAX_CALL_ID];
static int former_thread_ids, wants_unfinished = 1;
static pid_t own_pid;
/* We leave CUPTI its own clock, since another could not be taken back for the next profiler. */
static int64_t clock_offset_ns;
static uint64_t latest_end_ns;

struct search {
	const char *prefix;
	char path[PATH_MAX];
};

static int match_library(struct dl_phdr_info *library, size_t size, void *data)
{
	struct search *search = data;
	const char *slash = strrchr(library->dlpi_name, '/');

	if (!slash || strncmp(slash + 1, search->prefix, strlen(search->prefix)))
		return 0;
	snprintf(search->path, sizeof(search->path), "%s", library->dlpi_name);
	return 1;
}

/* The job's own if it has one, else one that came with its runtime, else the system's. */
static void *open_cupti(void)
{
	static const char *const beside[] = {".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64"};
	static const char *const names[] = {"libcupti.so.13", "libcupti.so.12", "libcupti.so.11.8"};
	struct search own = {"libcupti", ""}, runtime = {"libcudart", ""};
	char path[PATH_MAX + 64];
	void *library = 0;

	if (dl_iterate_phdr(match_library, &own))
		return dlopen(own.path, RTLD_LAZY | RTLD_NOLOAD);
	if (dl_iterate_phdr(match_library, &runtime)) {
		*strrchr(runtime.path, '/') = 0;
		for (size_t i = 0; !library && i < COUNT(beside) * COUNT(names); i++) {
			snprintf(path, sizeof(path), "%s/%s/%s", runtime.path, beside[i / COUNT(names)],
				 names[i % COUNT(names)]);
			library = dlopen(path, RTLD_LAZY);
		}
	}
	for (size_t i = 0; !library && i < COUNT(names); i++)
		library = dlopen(names[i], RTLD_LAZY);
	return library;
}

enum state activity_load(struct header *header)
{
	void *library = open_cupti();

	if (!library)
		return STATE_NO_CUPTI;
#define FIND(name) (*(void **)&cupti.name = dlsym(library, "cupti" #name))
	FIND(ActivityEnableDriverApi);
	FIND(ActivityEnableRuntimeApi);
	if (!FIND(GetVersion) || cupti.GetVersion(&header->cupti_version) ||
	    header->cupti_version < OLDEST_CUPTI || header->cupti_version >= FIRST_UNKNOWN_CUPTI)
		return STATE_UNKNOWN_CUPTI;
	int has_all = FIND(GetResultString) && FIND(GetTimestamp) && FIND(GetCallbackName) &&
		      FIND(Subscribe) && FIND(Unsubscribe) && FIND(GetThreadIdType) &&
		      FIND(SetThreadIdType) && FIND(ActivityRegisterCallbacks) && FIND(ActivityEnable) &&
		      FIND(ActivityDisable) && FIND(ActivityFlushAll) && FIND(ActivityGetNextRecord) &&
		      FIND(ActivityGetNumDroppedRecords);

	return has_all ? STATE_COLLECTING : STATE_UNKNOWN_CUPTI;
}

/* The offset changes only when it is surely wrong, so that neighbouring kernels never overlap. */
static int compare_clocks(void)
{
	uint64_t best = UINT64_MAX, theirs;
	int64_t offset = 0;

	for (int i = 0; i < 5; i++) {
		uint64_t before = now_ns();
		int result = cupti.GetTimestamp(&theirs);
		uint64_t took = now_ns() - before;

		if (result)
			return result;
		if (took < best)
			best = took, offset = before + took / 2 - theirs;
	}
	if ((uint64_t)llabs(offset - clock_offset_ns) > best + CLOCK_TOLERANCE_NS)
		__atomic_store_n(&clock_offset_ns, offset, __ATOMIC_RELAXED);
	return 0;
}

static uint64_t field(const uint8_t *record, size_t offset, size_t size)
{
	uint64_t value = 0;

	memcpy(&value, record + offset, size);
	return value;
}

#define U32(offset) field(record, offset, 4)
#define U64(offset) field(record, offset, 8)

/* Fills in the row, with CUPTI's times. Returns 0 for a record that we have no use for. */
static int read_record(const uint8_t *record, struct row *row, const char **name)
{
	uint32_t kind = U32(0);

	switch (kind) {
	case KIND_DRIVER:
	case KIND_RUNTIME:
		*row = (struct row){.kind = ROW_CALL, .start_ns = U64(CALL_START), .end_ns = U64(CALL_END),
				    .correlation = U32(CALL_CORRELATION), .tid = U32(CALL_THREAD)};
		return U32(CALL_ID) < MAX_CALL_ID &&
		       gives_work[kind == KIND_DRIVER ? DOMAIN_DRIVER : DOMAIN_RUNTIME][U32(CALL_ID)];
	case KIND_CONCURRENT_KERNEL:
		*row = (struct row){.kind = ROW_KERNEL, .correlation = U32(KERNEL_CORRELATION),
				    .device = U32(KERNEL_DEVICE), .stream = U32(KERNEL_STREAM),
				    .graph = U32(KERNEL_GRAPH)};
		memcpy(row->grid, record + KERNEL_GRID, sizeof(row->grid));
		memcpy(row->block, record + KERNEL_BLOCK, sizeof(row->block));
		*name = (const char *)U64(KERNEL_NAME);
		break;
	case KIND_MEMCPY:
	case KIND_PEER_MEMCPY:
	case KIND_MEMSET:
		*row = (struct row){.kind = kind == KIND_MEMSET ? ROW_MEMSET : ROW_MEMCPY,
				    .amount = U64(COPY_BYTES), .device = U32(COPY_DEVICE),
				    .stream = U32(COPY_STREAM)};
		row->name = kind == KIND_MEMSET ? 0 : record[COPY_KIND];
		row->correlation = U32(kind == KIND_PEER_MEMCPY ? PEER_CORRELATION : COPY_CORRELATION);
		row->graph = U32(kind == KIND_MEMCPY ? MEMCPY_GRAPH :
				 kind == KIND_MEMSET ? MEMSET_GRAPH : PEER_GRAPH);
		break;
	default:
		return 0;
	}
	row->start_ns = U64(WORK_START);
	row->end_ns = U64(WORK_END);
	return 1;
}

/* From malloc, since a profiler that takes CUPTI over may be handed the buffer, and free it. */
static void on_buffer_wanted(uint8_t **buffer, size_t *size, size_t *max_records)
{
	*buffer = malloc(BUFFER_BYTES);
	*size = *buffer ? BUFFER_BYTES : 0;
	*max_records = 0;
}

static void on_buffer_done(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used)
{
	int64_t offset = __atomic_load_n(&clock_offset_ns, __ATOMIC_RELAXED);
	uint64_t known_until = __atomic_load_n(&latest_end_ns, __ATOMIC_RELAXED), latest = known_until;
	uint8_t *record = 0;
	size_t dropped = 0, untimed = 0;
	int result = RESULT_NO_MORE_RECORDS;

	if (getpid() != own_pid) /* a forked child must keep out of its parent's ring */
		return;
	while (used && !(result = cupti.ActivityGetNextRecord(buffer, used, &record))) {
		const char *name = 0;
		struct row row;

		if (!read_record(record, &row, &name))
			continue;
		if (!row.start_ns || row.end_ns < row.start_ns) { /* it had not finished */
			untimed += row.kind != ROW_CALL && __atomic_load_n(&wants_unfinished, __ATOMIC_RELAXED);
			continue;
		}
		row.start_ns += offset;
		row.end_ns += offset;
		if (row.kind != ROW_CALL && row.end_ns > latest)
			latest = row.end_ns;
		ring_put(&row, name);
	}
	free(buffer);
	__atomic_store_n(&latest_end_ns, latest, __ATOMIC_RELAXED);
	cupti.ActivityGetNumDroppedRecords(context, stream, &dropped);
	dropped += result != RESULT_NO_MORE_RECORDS; /* and maybe more behind it */
	uint64_t now = now_ns();

	if (dropped + untimed)
		ring_count_lost(dropped + untimed, known_until < now ? known_until : now, now);
	ring_report_lost(0);
}

/* A job makes ten other calls for each launch. Where CUPTI can, it records only these. */
static int set_calls(int domain, uint8_t on)
{
	int (*set_one)(uint32_t, uint8_t) =
		domain == DOMAIN_DRIVER ? cupti.ActivityEnableDriverApi : cupti.ActivityEnableRuntimeApi;
	int kind = domain == DOMAIN_DRIVER ? KIND_DRIVER : KIND_RUNTIME, result = 0;

	for (uint32_t id = 1; id < MAX_CALL_ID; id++) {
		const char *name = 0;

		if (cupti.GetCallbackName(domain, id, &name) || !name)
			continue;
		gives_work[domain][id] = strstr(name, "Launch") || strstr(name, "Memcpy") || strstr(name, "Memset");
		if (set_one && gives_work[domain][id])
			result |= set_one(id, on);
	}
	if (set_one && on && !result)
		return 0;
	return on ? cupti.ActivityEnable(kind) : cupti.ActivityDisable(kind);
}

static void ignore_callback(void)
{
}

static enum state refused(struct header *header, const char *function, int result)
{
	const char *text = 0;

	if (cupti.GetResultString(result, &text) || !text)
		text = "an unknown error";
	snprintf(header->refusal, sizeof(header->refusal), "%s gave %s", function, text);
	return result == RESULT_TAKEN ? STATE_TAKEN : STATE_REFUSED;
}

enum state activity_start(struct header *header)
{
	void *subscriber;
	int result;

	own_pid = getpid();
	latest_end_ns = now_ns();
	/* Subscribing tells whether another profiler is at work. To stay would lock the next one out. */
	if ((result = cupti.Subscribe(&subscriber, ignore_callback, 0)))
		return refused(header, "cuptiSubscribe", result);
	cupti.Unsubscribe(subscriber);
	if ((result = compare_clocks()))
		return refused(header, "cuptiGetTimestamp", result);
	if ((result = cupti.ActivityRegisterCallbacks(on_buffer_wanted, on_buffer_done)))
		return refused(header, "cuptiActivityRegisterCallbacks", result);
	if ((result = cupti.GetThreadIdType(&former_thread_ids)) ||
	    (result = cupti.SetThreadIdType(THREAD_ID_OF_SYSTEM)))
		return refused(header, "cuptiSetThreadIdType", result);
	result = set_calls(DOMAIN_DRIVER, 1) ?: set_calls(DOMAIN_RUNTIME, 1);
	for (size_t i = 0; !result && i < COUNT(WORK_KINDS); i++)
		result = cupti.ActivityEnable(WORK_KINDS[i]);
	if (!result)
		return STATE_COLLECTING;
	activity_stop(0);
	return refused(header, "cuptiActivityEnable", result);
}

void activity_flush(void)
{
	compare_clocks();
	cupti.ActivityFlushAll(0);
	ring_report_lost(0);
}

/* Without cuptiFinalize, which is known to crash jobs that use graphs. */
void activity_stop(int recording_goes_on)
{
	__atomic_store_n(&wants_unfinished, recording_goes_on, __ATOMIC_RELAXED);
	for (size_t i = 0; i < COUNT(WORK_KINDS); i++)
		cupti.ActivityDisable(WORK_KINDS[i]);
	set_calls(DOMAIN_DRIVER, 0);
	set_calls(DOMAIN_RUNTIME, 0);
	cupti.ActivityFlushAll(FLUSH_FORCED);
	cupti.SetThreadIdType(former_thread_ids);
}
