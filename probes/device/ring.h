/* The memory that a process shares with the tracer: a header, kernels' names, and a ring of rows.
 * tracer/capture/device/ring.py is the other side. Times are CLOCK_MONOTONIC's. */
#pragma once
#include <stdint.h>

#define HEADER_BYTES 4096
#define NAMES_BYTES (16 << 20)
#define MAX_NAME 16384
#define RING_ROWS (1 << 18)

enum state {
	STATE_STARTING,
	STATE_COLLECTING,
	STATE_EXITED,
	STATE_STOPPED, /* the tracer has closed its socket, or died */
	STATE_GAVE_WAY,
	STATE_NO_CUPTI,
	STATE_UNKNOWN_CUPTI,
	STATE_TAKEN,
	STATE_REFUSED,
};

enum row_kind {
	ROW_KERNEL,
	ROW_MEMCPY,
	ROW_MEMSET,
	ROW_CALL, /* of the host, which gave the device the work that has its correlation id */
	ROW_LOST,
};

struct row {
	uint32_t kind;
	uint32_t name; /* a kernel's offset among the names, 0 if it has none; a copy's CUPTI kind */
	uint64_t start_ns;
	uint64_t end_ns;
	uint64_t amount; /* bytes, or lost records */
	uint32_t correlation;
	uint32_t tid;
	uint32_t device;
	uint32_t stream;
	uint32_t graph;
	uint32_t grid[3];
	uint32_t block[3];
	uint32_t unused;
};

struct header {
	uint64_t head; /* how many rows have been written */
	uint64_t tail; /* and read. This and `give_way` are the tracer's to write. */
	uint64_t loaded_ns;
	uint64_t started_ns;
	uint64_t stopped_ns;
	uint32_t state;
	uint32_t give_way;
	uint32_t cupti_version;
	char refusal[124]; /* the function that failed, and its result */
};

struct shared {
	union {
		struct header header;
		char page[HEADER_BYTES];
	};
	char names[NAMES_BYTES];
	struct row rows[RING_ROWS];
};

uint64_t now_ns(void);

/* Makes the memory. Returns its descriptor, or -1. */
int ring_open(struct header **header);
/* A row for which there is no room is counted as lost. `name` is a kernel's, or null. */
void ring_put(struct row *row, const char *name);
void ring_count_lost(uint64_t records, uint64_t start_ns, uint64_t end_ns);
/* Writes a row for what was lost. With `is_last` there is always room, and no row follows. */
void ring_report_lost(int is_last);
