/* Writes rows for the tracer, and never waits for it. */
#define _GNU_SOURCE
#include "ring.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NAME_SLOTS 65536
/* Older C libraries lack these. */
#define ADD_SEALS 1033
#define SEAL_SIZE (1 | 2 | 4)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct shared *shared;
/* What decides where we write is kept out of the shared memory. */
static uint64_t head;
static uint32_t name_at[NAME_SLOTS], name_count, names_used = 1;
static struct row lost = {.kind = ROW_LOST};
static int is_closed;

uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ull + now.tv_nsec;
}

int ring_open(struct header **header)
{
	struct rlimit limit;

	/* Growing a file beyond this limit raises a signal that kills. */
	if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur < sizeof(*shared))
		return -1;
	int fd = syscall(SYS_memfd_create, "tracer-device", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return -1;
	if (ftruncate(fd, sizeof(*shared)) || fcntl(fd, ADD_SEALS, SEAL_SIZE) ||
	    (shared = mmap(0, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED) {
		close(fd);
		return -1;
	}
	*header = &shared->header;
	return fd;
}

/* By its text, since CUPTI may use a name's address again once a module is unloaded. */
static uint32_t intern(const char *name)
{
	size_t length = strnlen(name, MAX_NAME - 1);
	uint32_t hash = 2166136261;

	if (length + 1 > NAMES_BYTES - names_used)
		return 0;
	for (size_t i = 0; i < length; i++)
		hash = (hash ^ (uint8_t)name[i]) * 16777619;
	for (; name_at[hash % NAME_SLOTS]; hash++) {
		const char *known = shared->names + name_at[hash % NAME_SLOTS];

		if (!memcmp(known, name, length) && !known[length])
			return name_at[hash % NAME_SLOTS];
	}
	if (name_count >= NAME_SLOTS / 4 * 3)
		return 0;
	name_count++;
	memcpy(shared->names + names_used, name, length);
	name_at[hash % NAME_SLOTS] = names_used;
	names_used += length + 1;
	return name_at[hash % NAME_SLOTS];
}

static int append(const struct row *row, uint64_t kept_free)
{
	uint64_t unread = head - __atomic_load_n(&shared->header.tail, __ATOMIC_ACQUIRE);

	if (is_closed || unread >= RING_ROWS - kept_free)
		return 0;
	shared->rows[head % RING_ROWS] = *row;
	__atomic_store_n(&shared->header.head, ++head, __ATOMIC_RELEASE);
	return 1;
}

static void count_lost(uint64_t records, uint64_t start_ns, uint64_t end_ns)
{
	if (!lost.amount || start_ns < lost.start_ns)
		lost.start_ns = start_ns;
	if (!lost.amount || end_ns > lost.end_ns)
		lost.end_ns = end_ns;
	lost.amount += records;
}

void ring_put(struct row *row, const char *name)
{
	pthread_mutex_lock(&lock);
	if (name)
		row->name = intern(name);
	if (!append(row, 1))
		count_lost(1, row->start_ns, row->end_ns);
	pthread_mutex_unlock(&lock);
}

void ring_count_lost(uint64_t records, uint64_t start_ns, uint64_t end_ns)
{
	pthread_mutex_lock(&lock);
	count_lost(records, start_ns, end_ns);
	pthread_mutex_unlock(&lock);
}

void ring_report_lost(int is_last)
{
	pthread_mutex_lock(&lock);
	if (lost.amount && append(&lost, !is_last))
		lost.amount = 0;
	is_closed |= is_last;
	pthread_mutex_unlock(&lock);
}
