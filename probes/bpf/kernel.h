/* Helpers and maps. Helpers go by number, because older bcc releases lack some of them. Maps go
 * by `enum map`, which the loader replaces with descriptors. Names such as TASK_STRUCT_TGID are
 * offsets, which it fills in from the kernel's BTF. So the compiled code fits every kernel. */
#pragma once

#define INLINE static inline __attribute__((always_inline))
#define HELPER(number, type, name, ...) static type (*const name)(__VA_ARGS__) = (void *)number

HELPER(1, void *, map_lookup, u64 map, const void *key);
HELPER(2, long, map_update, u64 map, const void *key, const void *value, u64 flags);
HELPER(3, long, map_delete, u64 map, const void *key);
HELPER(5, u64, now_ns, void);
HELPER(8, u32, current_cpu, void);
HELPER(14, u64, current_ids, void);
HELPER(16, long, current_name, void *into, u32 size);
HELPER(35, u64, current_task, void);
HELPER(112, long, read_user, void *into, u32 size, u64 address);
HELPER(113, long, read_kernel, void *into, u32 size, u64 address);
HELPER(114, long, read_user_string, void *into, u32 size, u64 address);
HELPER(117, long, signal_thread, u32 signal);
HELPER(130, long, ring_output, u64 map, const void *data, u64 size, u64 flags);
HELPER(134, u64, ring_query, u64 map, u64 what);
HELPER(158, void *, current_typed_task, void);
HELPER(174, u64, link_cookie, void *context);
HELPER(175, u64, user_registers, void *task);

#define ONLY_IF_NEW 1
#define RING_QUIET 1
#define RING_WAKE 2
#define RING_UNREAD 0
#define RING_SIZE 1
#define SIGNAL_STOP 19

#define MAP(name) bpf_pseudo_fd(1, MAP_##name)
#define CONTROL ((struct control *)bpf_pseudo_fd(2, MAP_CONTROL))

/* The verifier walks a loop's body once for each round, but a subprogram only once. A subprogram is
 * a function `long name(struct some *argument)` in a .bpf.c file. It must check its argument for
 * null, and a pointer stored there is only a number to it. The loader links these calls. */
#define CALL(name, argument) ((long (*)(void *))(SUBPROGRAM_##name | sizeof(*(argument))))(argument)

/* Keeps the compiler from dropping or moving a bound that the verifier needs. */
#define OPAQUE(value) asm volatile("" : "+r"(value))
#define ADD(target, amount) ((void)__sync_fetch_and_add(&(target), amount))
#define COUNT(name) ADD(CONTROL->counters[COUNTER_##name], 1)
#define COUNT_FOR(process, name) (COUNT(name), ADD((process)->counters[COUNTER_##name], 1))

INLINE u64 masked(u64 value, u64 mask)
{
	OPAQUE(value);
	return value & mask;
}

/* Free of branches: after one, older verifiers check the rest of the program once for each side.
 * To the verifier the bound is the next power of two above `limit`, so leave that much room. */
INLINE u64 at_most(u64 value, u64 limit)
{
	s64 is_over = (limit - value) | value;

	OPAQUE(is_over);
	is_over >>= 63;
	OPAQUE(is_over);
	return masked(value ^ (value ^ limit) & is_over, ~0ULL >> __builtin_clzll(limit));
}

/* All ones if they are equal, else 0. This and the next two have no branch either. */
INLINE u64 is_same(u64 one, u64 other)
{
	u64 difference = one ^ other, negated = -difference;

	OPAQUE(negated);
	s64 differs = difference | negated;

	OPAQUE(differs);
	differs >>= 63;
	OPAQUE(differs);
	return ~differs;
}

/* All ones or 0, for values below 2**63. */
INLINE u64 is_above(u64 one, u64 other)
{
	s64 difference = other - one;

	OPAQUE(difference);
	difference >>= 63;
	OPAQUE(difference);
	return difference;
}

INLINE u64 pick(u64 mask, u64 if_set, u64 otherwise)
{
	return otherwise ^ (if_set ^ otherwise) & mask;
}

/* A failed read gives 0. */
INLINE u64 kernel_word(u64 address)
{
	u64 word;

	read_kernel(&word, sizeof(word), address);
	return word;
}

INLINE u32 kernel_int(u64 address)
{
	u32 value;

	read_kernel(&value, sizeof(value), address);
	return value;
}

INLINE u64 user_word(u64 address)
{
	u64 word;

	read_user(&word, sizeof(word), address);
	return word;
}

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
	return hash ^ hash >> 29;
}

/* Keys have their top bit set, which keeps them apart from ids and from the STACK_ constants. */
INLINE u64 as_key(u64 hash)
{
	return hash | 1ULL << 63;
}

INLINE u64 next_id(void)
{
	/* LLVM gives the old value of an atomic add only with -mcpu=v3, but always that of a sub. */
	return __sync_fetch_and_sub(&CONTROL->last_id, -1) + 1;
}

INLINE int is_defined(u64 key)
{
	return map_lookup(MAP(SEEN), &key) != 0;
}

/* A wake-up costs the target an interrupt, so only a record that fills another quarter of the ring
 * makes one. The others wait for the tracer's next drain. */
INLINE long send(u64 ring, const void *record, u64 size)
{
	u64 before = ring_query(ring, RING_UNREAD), after = before + size + 15; /* header, padding */
	u64 wakes = is_above((before ^ after) + 1, ring_query(ring, RING_SIZE) / 4);

	return ring_output(ring, record, size, pick(wakes, RING_WAKE, RING_QUIET));
}

INLINE long define(const void *record, u64 size)
{
	long error = send(MAP(DEFINITIONS), record, size);

	if (error)
		COUNT(DEFINITIONS_LOST);
	return error;
}

INLINE void mark_defined(u64 key)
{
	u8 present = 1;

	map_update(MAP(SEEN), &key, &present, 0);
}
