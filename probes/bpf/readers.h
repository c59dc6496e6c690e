/* Runs a site's reader. Its fields are sent once per distinct value, and spans carry their key. */
#pragma once

/* The data is already in place after `field`, unless `result` is negative. */
INLINE void close_field(struct thread *thread, u8 *field, u64 length, s64 result, u64 string)
{
	OPAQUE(result);
	u64 unreadable = result >> 63;
	u64 stored = at_most(length & ~unreadable, MAX_FIELD);

	*(u64 *)field = (length | unreadable) ^ (string & unreadable);
	*(u64 *)(field + 8 + stored) = 0;
	thread->position += 8 + (stored + 7 & ~7ULL);
}

/* The reader's state is in `thread`, where the verifier does not track it. */
INLINE void run_step(struct thread *thread, struct step *step)
{
	u8 *field = thread->fields + masked(thread->position, MAX_FIELDS_SIZE - 1);
	u64 address = thread->accumulator, length = step->operand, string = 0;
	s64 result = 0;

	switch (step->op) {
	case OP_REGISTER:
		thread->accumulator = *(u64 *)((u8 *)thread->registers + masked(step->operand, 0xf8));
		return;
	case OP_LOAD:
		thread->accumulator = address ? user_word(address + step->operand) : 0;
		return;
	case OP_ADD:
		thread->accumulator = address ? address + step->operand : 0;
		return;
	case OP_IF:
		thread->accumulator = (u8)user_word(address + step->operand) ? address : 0;
		return;
	case OP_KEEP:
		thread->kept = address * step->operand;
		return;
	case OP_KEPT:
		thread->accumulator = thread->kept;
		return;
	case OP_OFFSET:
		thread->accumulator = address + thread->kept;
		return;
	case OP_KEY:
		thread->key = mix(0, thread->key) ^ address;
		return;
	case OP_INTEGER:
		*(u64 *)(field + 8) = address;
		break;
	case OP_STRING:
		/* One byte more than a field holds tells a string that was cut from one that fits. */
		result = read_user_string(field + 8, MAX_FIELD + 2, address);
		length = result - 1;
		string = address << 1 >> 1;
		break;
	case OP_VECTOR:
		/* The count lands where the length goes, so one read does for the usual vector. */
		result = address ? read_user(field, at_most(8 + 8 * length, MAX_FIELD), address) : -1;
		length = 8 * *(u64 *)field;
		if (result || length <= 8 * step->operand)
			break;
		address = *(u64 *)(field + 8);
		/* fall through */
	default:
		/* Not a case of its own, which would be one more way for the verifier to walk. */
		length += (u32)(thread->kept - address) & is_same(step->op, OP_UNTIL);
		/* A read that faults is slow, and an absent argument is common. */
		result = address ? read_user(field + 8, at_most(length, MAX_FIELD), address) : -1;
	}
	close_field(thread, field, length, result, string);
}

/* A subprogram has one argument, so its step lies behind the copied registers. */
INLINE struct step *next_step(struct thread *thread)
{
	_Static_assert(sizeof(struct registers) + sizeof(struct step) <= sizeof(thread->registers), "no room");
	return (struct step *)((u8 *)thread->registers + sizeof(struct registers));
}

/* Fills `thread->fields` and `thread->key`. */
INLINE void run_reader(struct thread *thread, struct registers *regs, u32 index)
{
	struct reader *reader = index ? map_lookup(MAP(READERS), &index) : 0;

	thread->key = thread->position = 0;
	if (!reader)
		return;
	/* The verifier allows no variable offset into the context itself. */
#pragma unroll
	for (u32 i = 0; i < sizeof(*regs) / sizeof(u64); i++)
		thread->registers[i] = ((volatile u64 *)regs)[i];
#pragma nounroll
	for (u32 i = 0; i < MAX_STEPS; i++) {
		if (reader->steps[i].op == OP_STOP || thread->position >= MAX_FIELDS_SIZE)
			break;
		*next_step(thread) = reader->steps[i];
		CALL(run_next_step, thread);
	}
}

/* The label for the fields that were read, under `thread->header`; 0 if there is no room to send
 * them. Fields may hold addresses, so a label belongs to one process. */
INLINE u64 label_fields(struct process *process, struct thread *thread)
{
	struct fields_record *header = &thread->header;
	u64 hash = mix(mix(process->salt, CONTROL->generation), header->function);

	hash = mix(mix(mix(hash, process->label_epoch + header->epoch), header->annotates), header->backtrace);
#pragma nounroll
	for (u32 at = 0; at < MAX_FIELDS_SIZE; at += 8) {
		if (at >= *(volatile u64 *)&thread->position)
			break;
		hash = mix(hash, *(u64 *)(thread->fields + at));
	}
	header->key = as_key(hash);
	if (is_defined(header->key))
		return header->key;
	if (define(header, sizeof(*header) + at_most(thread->position, MAX_FIELDS_SIZE)))
		return 0;
	mark_defined(header->key);
	return header->key;
}

/* Sends `size` bytes of the native stack for user space to unwind, unless it has had them for this
 * `place`. That is taken to be the case if the caller and the depth are the same too. */
INLINE u64 backtrace(struct process *process, struct registers *regs, u64 place, u64 size)
{
	u64 sp = regs->sp, hash = mix(mix(process->salt, CONTROL->generation), place);
	u64 key = as_key(mix(mix(mix(hash, regs->ip), return_address(regs)), size));

	if (is_defined(key))
		return key;
	struct scratch *scratch = take_scratch();

	if (!scratch)
		return 0;
	scratch->backtrace.type = DEFINES_BACKTRACE;
	scratch->backtrace.pid = process->pid;
	scratch->backtrace.key = key;
	read_kernel(scratch->backtrace.registers, sizeof(scratch->backtrace.registers), (u64)regs);
	/* The stack may end sooner. */
	scratch->depth = at_most(size, MAX_BACKTRACE);
#pragma nounroll
	for (u32 attempt = 0; attempt <= MAX_BACKTRACE / 1024; attempt++) {
		if (!read_user(scratch->native_stack, at_most(scratch->depth, MAX_BACKTRACE), sp))
			break;
		scratch->depth -= at_most(scratch->depth, 1024);
	}
	if (!define(&scratch->backtrace, sizeof(scratch->backtrace) + at_most(scratch->depth, MAX_BACKTRACE)))
		mark_defined(key);
	give_back(scratch);
	return key;
}
