/* The current thread's Python stack, whether or not it holds the GIL.
 *
 * The usual walk only hashes each frame's code address and instruction. A stack that is new is
 * walked again and described, along with its new code objects, while they are certainly alive.
 * Addresses are reused, so the death of a described code object changes every stack's key, and the
 * objects of a scope are told from their successors by stamps. */
#pragma once

#define FRAME_WORDS 16
#define TYPE_IS_DICT (1 << 29)

struct scratch {
	u64 busy;
	u64 index;
	u64 words[FRAME_WORDS];
	u64 depth;
	u64 salt;
	u64 incomplete;
	u64 innermost_self;
	struct stack_record stack;
	struct frame frames[MAX_FRAMES];
	union {
		struct {
			struct code_record code;
			u8 parts[4 * MAX_LINE_TABLE];
		};
		struct {
			struct backtrace_record backtrace;
			u8 native_stack[2 * MAX_BACKTRACE];
		};
	};
};
_Static_assert(sizeof(struct scratch) <= SCRATCH_SIZE, "SCRATCH_SIZE is too small");

struct frame_view {
	u64 previous;
	u64 code; /* 0 for a shim, which is not Python code */
	u64 instruction;
};

/* Where a walk has got to. The subprograms of frames.bpf.c move it on. */
struct walk {
	u32 slot; /* of the process */
	u32 scratch;
	u64 frame;
	u64 hash;
	u64 outermost; /* the objects of the scopes, and then their stamps */
	u64 innermost;
};

INLINE int owns_state(struct python *python, u64 state, u64 self)
{
	return state && user_word(state + python->thread_id) == self;
}

/* CPython keeps each thread's own state under a pthread key or, from 3.15 on, in a thread-local
 * variable. The number of the key or library is found by trying them all, because it may not have
 * been given out yet when we attach. */
INLINE u64 thread_state(struct process *process, u64 checked_before)
{
	struct python *python = &process->python;

	if (!python->runtime_start)
		return 0;
	u64 self = thread_pointer();

	if (!process->state_slot) {
		u64 libraries = user_word(self + LIBRARY_TABLE);

#pragma nounroll
		for (u64 key = 0; key < INLINE_KEYS; key++) {
			u64 slot = python->state_offset + python->state_in_key * (FIRST_KEY_VALUE + key * KEY_STRIDE) +
				   python->state_in_library * (user_word(libraries + key * LIBRARY_STRIDE) - self);

			if (owns_state(python, user_word(self + slot), self)) {
				process->state_slot = slot;
				break;
			}
		}
	}
	if (!process->state_slot)
		return 0;
	u64 state = user_word(self + process->state_slot);

	return state == checked_before || owns_state(python, state, self) ? state : 0;
}

INLINE u64 frame_from_entry(struct python *python, u64 entry)
{
	return python->cframe_frame < 0 || !entry ? entry : user_word(entry + python->cframe_frame);
}

INLINE u64 innermost_frame(struct process *process)
{
	u64 state = thread_state(process, 0);

	return state ? frame_from_entry(&process->python, user_word(state + process->python.thread_frame)) : 0;
}

INLINE long view_frame(struct python *python, u64 frame, u64 *words, struct frame_view *view)
{
	const u64 last = (FRAME_WORDS - 1) * 8;
	long error = read_user(words, masked(python->frame_size, last), frame);
	u64 at_owner = python->frame_owner;
	u64 owner = *(u64 *)((u8 *)words + masked(at_owner, last)) >> (at_owner & 7) * 8 & 0xff;
	s64 below_shims = owner - (u32)python->shim_owner;

	OPAQUE(below_shims);
	view->previous = *(u64 *)((u8 *)words + masked(python->frame_previous, last));
	view->instruction = *(u64 *)((u8 *)words + masked(python->frame_instruction, last));
	/* From 3.14 on, the low bits are a tag. */
	view->code = *(u64 *)((u8 *)words + masked(python->frame_code, last)) & ~7ULL;
	view->code &= below_shims >> 63;
	return error;
}

INLINE u64 code_salt(struct process *process)
{
	u64 salt = mix(mix(process->salt, CONTROL->generation), process->python.scope_epoch);

	return mix(salt, process->tiers[TIER_CODE].epoch);
}

INLINE u8 *described_flag(u64 code)
{
	return &CONTROL->described[masked(mix(0, code), sizeof(CONTROL->described) - 1)];
}

INLINE void forget_code(struct process *process, u64 code)
{
	u64 key = mix(code_salt(process), code);

#pragma unroll
	for (u32 i = 0; i < SCOPE_CODES; i++) {
		if (code == process->python.scope_codes[i])
			process->python.scope_codes[i] = 0;
	}
	/* The map evicts, so it cannot tell whether a known stack still names this address. */
	if (*described_flag(code)) {
		map_delete(MAP(CODES), &key);
		ADD(process->code_epoch, 1);
	}
}

INLINE u64 copy_part(struct scratch *scratch, struct part *part, u64 position, u64 limit)
{
	u64 size = at_most(part->size, limit);
	s64 error = read_user(scratch->parts + masked(position, MAX_LINE_TABLE - 1), size, part->address);

	OPAQUE(error);
	part->copied = size & ~(error >> 63);
	return position + part->copied;
}

INLINE void locate_text(struct python *python, struct part *part, u64 text)
{
	u64 state = user_word(text + python->unicode_state) >> (python->unicode_shift & 63);
	u64 is_compact = state >> 5 & 1, is_ascii = state >> 6 & 1;

	OPAQUE(is_compact);
	OPAQUE(is_ascii);
	part->width = (state >> 2 & 7) * is_compact;
	part->size = user_word(text + python->unicode_length) * part->width;
	part->address = text + python->compact_data + is_ascii * (python->ascii_data - python->compact_data);
}

/* Free of branches: the top bit of `x | -x` is set unless x is 0. */
INLINE int is_among(u64 *words, const u32 count, u64 word)
{
	s64 differs = -1;

#pragma unroll
	for (u32 i = 0; i < count; i++) {
		u64 difference = words[i] ^ word, negated = -difference;

		OPAQUE(negated);
		differs &= difference | negated;
	}
	return differs >= 0;
}

INLINE int is_scope(struct python *python, u64 code)
{
	return is_among(python->scope_codes, SCOPE_CODES, code);
}

/* `scope_mark` in view.py makes the same hash. */
INLINE void recognise_scope(struct python *python, struct code_record *record, u64 code)
{
	u64 end[2];
	s64 is_long = sizeof(end) - 1 - record->name.size;

	OPAQUE(is_long);
	read_user(end, sizeof(end), record->name.address + record->name.size - sizeof(end));
	u64 mark = mix(mix(0, end[0] & is_long >> 63), end[1]);

	read_user(end, sizeof(end), record->file.address + record->file.size - sizeof(end));
	if (is_among(python->scope_marks, SCOPE_MARKS, mix(mix(mark, end[0]), end[1])) && !is_scope(python, code))
		python->scope_codes[masked(python->scopes_found++, SCOPE_CODES - 1)] = code;
}

/* 1 or 0, free of branches. */
INLINE u64 is_set(u64 word)
{
	u64 negated = -word;

	OPAQUE(negated);
	word = (word | negated) >> 63;
	OPAQUE(word);
	return word;
}

/* Zeros for a null pointer, without the page fault that reading it would cost. */
INLINE void read_words(u64 *words, const u32 count, u64 pointer, s64 offset)
{
#pragma unroll
	for (u32 i = 0; i < count; i++)
		words[i] = 0;
	read_user(words, masked(is_set(pointer) * count * 8, 63), pointer + offset);
}

INLINE u64 word_at(u64 *words, u64 offset)
{
	return *(u64 *)((u8 *)words + masked(offset, 56));
}

/* `read_stamps` in stamps.py does the same, and says why. */
INLINE u64 stamp_of(struct python *python, u64 self, u64 *words)
{
	read_words(words, 1, self * python->takes_stamps, python->object_dict);
	read_words(words, 2, words[0] * is_set(~words[0] & 1), python->dict_keys);
	u64 keys = words[0], values = words[1];

	read_words(words, 5, keys, 0);
	u64 size = word_at(words, python->keys_index_size) >> (python->keys_index_size & 7) * 8;
	u64 is_log2 = python->keys_index_is_log2, is_split = is_set(values);
	u64 index_bytes = is_log2 * (1ULL << (size & 63)) + (1 - is_log2) * (size + (size & ~255ULL));
	u64 slot = is_split * (values + python->witness_value) +
		   (1 - is_split) * (keys + index_bytes + python->witness_entry);
	u64 has_slot = python->witness_index - word_at(words, python->keys_entry_count);

	OPAQUE(has_slot);
	has_slot >>= 63;
	OPAQUE(has_slot);
	read_words(words, 1, slot * has_slot, 0);
	u64 witness = words[0];

	read_words(words, 3, witness, python->object_type); /* then its length and its version */
	u64 stamp = mix(witness, mix(0, words[2]));

	read_words(words, 1, words[0], python->type_flags);
	return stamp * is_set(words[0] & TYPE_IS_DICT);
}

/* From 3.14 on, each thread of a free-threaded build runs a copy of the bytecode. Gives the same
 * instruction in the code object itself. `words` holds the frame, and is overwritten. */
INLINE u64 original_instruction(struct python *python, struct frame_view *view, u64 *words)
{
	s64 at = python->frame_copy;
	u64 copy = (u32)(*(u64 *)((u8 *)words + masked(at, (FRAME_WORDS - 1) * 8)) >> (at & 4) * 8) & ~(at >> 63);
	u64 is_copy = is_set(copy);

	read_words(words, 1, view->code * is_copy, python->code_copies);
	read_words(words, 1, words[0], python->copies_entries + 8 * copy);
	return view->instruction + is_copy * (view->code + python->code_instructions - words[0]);
}

INLINE void describe_self(struct process *process, struct scratch *scratch, struct frame *out, u64 frame)
{
	struct python *python = &process->python;

	out->frame = frame;
	out->self = user_word(frame + python->frame_locals) & ~7ULL;
	out->self_type = 0;
	if (!is_scope(python, out->address))
		return;
	out->self_type = user_word(out->self + python->object_type);
	if (!scratch->innermost_self)
		scratch->innermost_self = out->self;
}

INLINE u64 describe_code(struct process *process, struct scratch *scratch, u64 code)
{
	struct python *python = &process->python;
	struct code_record *record = &scratch->code;
	u64 key = mix(scratch->salt, code);
	u64 *known = map_lookup(MAP(CODES), &key);

	if (known)
		return *known;
	u64 table = user_word(code + python->code_line_table);

	record->type = DEFINES_CODE;
	record->pid = process->pid;
	record->id = next_id();
	record->first_line = (s32)user_word(code + python->code_first_line);
	locate_text(python, &record->name, user_word(code + python->code_name));
	locate_text(python, &record->file, user_word(code + python->code_filename));
	record->lines.address = table + python->bytes_data;
	record->lines.size = user_word(table + python->bytes_size);
	record->lines.width = 1;
	recognise_scope(python, record, code);

	u64 size = copy_part(scratch, &record->name, 0, MAX_CODE_TEXT);

	size = copy_part(scratch, &record->file, size, MAX_CODE_TEXT);
	size = copy_part(scratch, &record->lines, size, MAX_LINE_TABLE);
	if (define(record, sizeof(*record) + masked(size, 2 * MAX_LINE_TABLE - 1))) {
		scratch->incomplete = 1;
		return 0;
	}
	*described_flag(code) = 1;
	map_update(MAP(CODES), &key, &record->id, 0);
	return record->id;
}

/* Probes can be preempted, so a buffer per CPU would not be private. */
INLINE struct scratch *take_scratch(void)
{
#pragma nounroll
	for (u32 attempt = 0; attempt < 8; attempt++) {
		u32 index = (current_cpu() + attempt * 7) % SCRATCH_BUFFERS;
		struct scratch *scratch = map_lookup(MAP(SCRATCH), &index);

		if (scratch && !__sync_lock_test_and_set(&scratch->busy, 1)) {
			scratch->index = index;
			return scratch;
		}
	}
	return 0;
}

INLINE void give_back(struct scratch *scratch)
{
	__sync_lock_test_and_set(&scratch->busy, 0);
}

INLINE u64 describe_stack(struct process *process, struct walk *walk, u64 salt, u64 key)
{
	struct scratch *scratch = take_scratch();

	if (!scratch) {
		COUNT_FOR(process, STACKS_UNREADABLE);
		return STACK_UNKNOWN;
	}
	walk->scratch = scratch->index;
	scratch->depth = 0;
	scratch->salt = salt;
	scratch->incomplete = 0;
	scratch->innermost_self = 0;
	scratch->stack =
		(struct stack_record){DEFINES_STACK, DOUBT_CUT, key, process->pid, walk->outermost, walk->innermost};
#pragma nounroll
	for (u32 step = 0; step < MAX_WALK && CALL(describe_frame, walk); step++)
		;
	if (scratch->stack.doubt == DOUBT_CUT)
		COUNT_FOR(process, STACKS_CUT);
	if (scratch->stack.doubt == DOUBT_UNREADABLE)
		COUNT_FOR(process, STACKS_UNREADABLE);
	u64 size = at_most(scratch->depth, MAX_FRAMES) * sizeof(struct frame);

	if (define(&scratch->stack, sizeof(scratch->stack) + size))
		key = STACK_UNKNOWN;
	else if (!scratch->incomplete && scratch->stack.doubt != DOUBT_UNREADABLE)
		mark_defined(key);
	u64 self = scratch->innermost_self;
	u64 self_key = as_key(mix(mix(process->salt, self), scratch->stack.outermost_stamp));

	give_back(scratch);
	if (self && !is_defined(self_key)) {
		mark_defined(self_key);
		announce(EVENT_SCOPE, process->pid, process->kernel_pid, 0);
	}
	return key;
}

/* The key of the stack whose innermost frame is `frame`. */
INLINE u64 stack_from(struct process *process, u64 frame)
{
	if (!frame)
		return STACK_NONE;
	/* While we cannot see code objects die, nothing described earlier can be trusted. */
	u64 salt = is_armed(&process->tiers[TIER_CODE]) ? code_salt(process) : next_id();
	struct walk walk = {slot_of(process), .frame = frame, .hash = mix(salt, process->code_epoch)};

#pragma nounroll
	for (u32 step = 0; step < MAX_WALK && CALL(hash_frame, &walk); step++)
		;
	CALL(stamp_scopes, &walk);
	walk.frame = frame;
	u64 key = as_key(mix(mix(walk.hash, walk.outermost), walk.innermost));

	return is_defined(key) ? key : describe_stack(process, &walk, salt, key);
}

/* The same for two moments only if the thread has run no Python in between, given that the frame
 * of the first moment is still alive. */
INLINE u64 position_of(struct process *process, u64 frame)
{
	return frame ? mix(frame, (u32)user_word(frame + process->python.frame_instruction)) : 0;
}
