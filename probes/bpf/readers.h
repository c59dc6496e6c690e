/* Runs a site's reader. Its fields are sent once per distinct value, and spans carry their key. */
#pragma once

#define UNREADABLE (~0ULL)

/* `length` bytes of data, or as many as a field holds, are already in place after `field`. */
INLINE void close_field(struct thread *thread, u8 *field, u64 length, u64 stored)
{
	stored = masked(stored, 2 * MAX_FIELD - 1);
	*(u64 *)field = length;
	*(u64 *)(field + 8 + stored) = 0;
	thread->position += 8 + (stored + 7 & ~7ULL);
}

/* The reader's state is in `thread`, where the verifier does not track it. */
INLINE void run_step(struct thread *thread, struct registers *regs, struct step *step)
{
	u8 *field = thread->fields + masked(thread->position, MAX_FIELDS_SIZE - 1);
	u64 size = 0, length = UNREADABLE;
	long result;

	switch (step->op) {
	case OP_REGISTER:
		thread->accumulator = kernel_word((u64)regs + masked(step->operand, 0xff));
		return;
	case OP_LOAD:
		thread->accumulator = user_word(thread->accumulator + step->operand);
		return;
	case OP_KEY:
		thread->key = thread->accumulator;
		return;
	case OP_LENGTH:
		thread->length = thread->accumulator;
		return;
	case OP_BYTES:
		if (!read_user(field + 8, at_most(thread->length, MAX_FIELD), thread->accumulator)) {
			length = thread->length;
			size = at_most(length, MAX_FIELD);
		}
		break;
	case OP_STRING:
		/* One byte more than a field holds tells a string that was cut from one that fits. */
		result = read_user_string(field + 8, MAX_FIELD + 2, thread->accumulator);
		if (result > 0) {
			length = result - 1;
			size = at_most(length, MAX_FIELD);
		}
		break;
	default:
		*(u64 *)(field + 8) = thread->accumulator;
		length = size = step->operand;
	}
	close_field(thread, field, length, size);
}

/* The label for a span that begins at `site`. Also sets `thread->key`. */
INLINE u64 read_arguments(struct thread *thread, struct registers *regs, struct site *site)
{
	u32 index = site->reader;
	struct reader *reader = index ? map_lookup(MAP(READERS), &index) : 0;

	thread->key = 0;
	if (!reader)
		return site->function;
	thread->position = 0;
#pragma nounroll
	for (u32 i = 0; i < MAX_STEPS; i++) {
		if (reader->steps[i].op == OP_STOP || thread->position >= MAX_FIELDS_SIZE)
			break;
		run_step(thread, regs, &reader->steps[i]);
	}
	if (!thread->position)
		return site->function;
	u64 hash = mix(CONTROL->generation << 32, site->function);

#pragma nounroll
	for (u32 at = 0; at < MAX_FIELDS_SIZE; at += 8) {
		if (at >= *(volatile u64 *)&thread->position)
			break;
		hash = mix(hash, *(u64 *)(thread->fields + at));
	}
	u64 key = as_key(hash);

	if (!is_defined(key)) {
		thread->header = (struct fields_record){DEFINES_FIELDS, site->function, key};
		if (define(&thread->header, sizeof(thread->header) + at_most(thread->position, MAX_FIELDS_SIZE)))
			return site->function;
		mark_defined(key);
	}
	return key;
}
