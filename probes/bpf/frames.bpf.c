/* The subprograms that `stack_from` calls. Those for one frame return whether to go on. */
#include "records.h"
#include "kernel.h"
#include "machine.h"
#include "process.h"
#include "python.h"

long hash_frame(struct walk *walk)
{
	struct process *process = walk ? process_in(walk->slot) : 0;
	u64 words[FRAME_WORDS] = {};
	struct frame_view view;

	if (!process || view_frame(&process->python, walk->frame, words, &view))
		return 0;
	/* A shim's instruction field may be uninitialised. */
	walk->hash = mix(mix(walk->hash, view.code), (u32)view.instruction * view.code);
	if (view.code && is_scope(&process->python, view.code)) {
		u64 self = user_word(walk->frame + process->python.frame_locals) & ~7ULL;

		walk->hash = mix(mix(walk->hash, self), user_word(self + process->python.object_type));
		walk->outermost = self;
		walk->innermost = walk->innermost ?: self;
	}
	return walk->frame = view.previous;
}

long stamp_scopes(struct walk *walk)
{
	struct process *process = walk ? process_in(walk->slot) : 0;
	u64 words[8] = {};

	/* Each stamp takes seven reads, which cost much the same when there is nothing to read. */
	if (!process || !walk->outermost)
		return 0;
	u64 is_one = walk->outermost == walk->innermost;

	walk->outermost = stamp_of(&process->python, walk->outermost, words);
	walk->innermost = is_one ? walk->outermost : stamp_of(&process->python, walk->innermost, words);
	return 0;
}

long describe_frame(struct walk *walk)
{
	if (!walk)
		return 0;
	u32 index = walk->scratch;
	struct scratch *scratch = map_lookup(MAP(SCRATCH), &index);
	struct process *process = process_in(walk->slot);
	struct frame_view view;

	if (!process || !scratch)
		return 0;
	if (view_frame(&process->python, walk->frame, scratch->words, &view)) {
		scratch->stack.doubt = DOUBT_UNREADABLE;
		return 0;
	}
	if (view.code) {
		struct frame *out = &scratch->frames[masked(scratch->depth++, MAX_FRAMES - 1)];

		out->instruction = original_instruction(&process->python, &view, scratch->words);
		out->address = view.code;
		out->code = describe_code(process, scratch, view.code);
		describe_self(process, scratch, out, walk->frame);
	}
	walk->frame = view.previous;
	if (!walk->frame)
		scratch->stack.doubt = DOUBT_NONE;
	return walk->frame && scratch->depth < MAX_FRAMES;
}
