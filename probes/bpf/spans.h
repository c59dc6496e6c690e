/* Each thread's stack of open spans. A span is sent once, when it ends.
 *
 * A call is a function's run: it has a stack pointer, which shows when it is over even if its exit
 * was never seen. An interval lies between two separate sites, such as a pair of USDT markers, and
 * within the call around it. For those that need not, see ranges.h. */
#pragma once

#define NO_CALL_AROUND (~0ULL)
#define NO_POSITION (~0ULL)

INLINE struct open_span *open_at(struct thread *thread, u64 index)
{
	return &thread->open[masked(index, MAX_DEPTH - 1)];
}

INLINE struct open_span *innermost(struct thread *thread)
{
	return open_at(thread, thread->open_count - 1);
}

INLINE struct thread *current_thread(struct process *process)
{
	u32 kernel_tid = current_ids();
	struct thread *thread = map_lookup(MAP(THREADS), &kernel_tid);

	if (thread)
		return thread;
	if (!map_update(MAP(THREADS), &kernel_tid, &CONTROL->blank_thread, 0))
		thread = map_lookup(MAP(THREADS), &kernel_tid);
	if (!thread) {
		COUNT_FOR(process, THREADS_UNTRACKED);
		return 0;
	}
	thread->pid = process->pid;
	thread->tid = visible_id(current_task());
	announce_thread(thread->pid, thread->tid);
	return thread;
}

INLINE void count_lost(struct process *process, u64 now)
{
	if (!process->lost_from_ns)
		process->lost_from_ns = now;
	process->lost_until_ns = now;
	ADD(process->lost, 1);
}

INLINE void send_span(struct process *process, struct span *span, u8 status, u64 now)
{
	span->end_ns = now;
	span->status = status;
	if (send(MAP(SPANS), span, sizeof(*span)))
		count_lost(process, now);
}

/* A hidden span stays on the stack, but what begins inside it belongs to its parent. */
INLINE void hide(struct open_span *open)
{
	open->span.flags |= SPAN_HIDDEN;
	open->span.id = open->span.parent;
	open->span.depth--;
	open->position = NO_POSITION;
}

INLINE void pop(struct process *process, struct thread *thread, u8 status, u64 now)
{
	struct span *span = &innermost(thread)->span;
	u64 covered_ns = span->children_ns;

	if (!(span->flags & SPAN_HIDDEN)) {
		/* The true end of a disarmed span is long before now. */
		covered_ns = status == STATUS_DISARMED ? covered_ns : now - span->start_ns;
		send_span(process, span, status, now);
	}
	thread->covered_ns += covered_ns - span->children_ns;
	thread->open_count--;
	thread->skipped_sp = 0;
	/* On an empty stack this adds to the last entry, which is unused then. */
	innermost(thread)->span.children_ns += covered_ns;
}

INLINE u32 epoch_of(struct process *process, u64 tier)
{
	return process->tiers[at_most(tier, TIERS - 1)].epoch;
}

INLINE int is_disarmed(struct process *process, struct open_span *open)
{
	return open->epoch != epoch_of(process, open->span.tier);
}

/* All ones, or 0 if the thread's newest range was left open by an earlier window. */
INLINE u64 is_range_current(struct process *process, struct thread *thread)
{
	return is_same(thread->range.epoch, epoch_of(process, thread->range.tier));
}

/* End the spans that cannot be running any more, now that `site` is hit at `sp`. */
INLINE void unwind(struct process *process, struct thread *thread, struct site *site, u64 sp, u64 now)
{
#pragma nounroll
	for (u32 i = 0; i < MAX_DEPTH && thread->open_count; i++) {
		struct open_span *open = innermost(thread);
		u8 flags = open->span.flags;
		u8 status = site->action == ACTION_CATCH ? STATUS_RAISED : STATUS_INFERRED;

		if (is_disarmed(process, open)) {
			status = STATUS_DISARMED;
			thread->skipped_intervals = 0;
		} else if (open->sp == sp) {
			/* A call at the same depth replaces this one, unless this one jumped to it. */
			if (site->action != ACTION_CALL && site->action != ACTION_CATCH)
				break;
			if (flags & SPAN_TAIL_CALLS && open->call != site->function)
				break;
		} else if (open->sp > sp) {
			const u8 ended = SPAN_INTERVAL | SPAN_HIDDEN;

			if ((flags & ended) != ended)
				break;
		}
		pop(process, thread, status, now);
	}
}

INLINE void leave(struct process *process, struct thread *thread, struct site *site, u64 sp, int has_failed,
		  u64 now)
{
	if (sp <= thread->skipped_sp)
		return;
#pragma nounroll
	for (u32 i = 0; i < MAX_DEPTH && thread->open_count; i++) {
		struct open_span *open = innermost(thread);
		u8 is_interval = open->span.flags & SPAN_INTERVAL;

		if (site->exit == EXIT_CUT ? open->call != site->leaves : open->sp != sp)
			break;
		u8 status = is_interval || site->exit == EXIT_TAIL ? STATUS_INFERRED : STATUS_OK;

		pop(process, thread, has_failed ? STATUS_RAISED : status, now);
		if (site->exit == EXIT_CUT && !is_interval)
			break;
	}
}

/* Intervals need not end in the order that they began, so this one may not be the innermost. */
INLINE void end_interval(struct process *process, struct thread *thread, struct site *site, u64 now)
{
	if (site->span_flags & SPAN_RANGE)
		return;
	if (thread->skipped_intervals) {
		thread->skipped_intervals--;
		return;
	}
#pragma nounroll
	for (u32 outwards = 1; outwards <= MAX_DEPTH && outwards <= thread->open_count; outwards++) {
		struct open_span *open = open_at(thread, thread->open_count - outwards);

		if (open->span.function != site->function || open->key != thread->key ||
		    open->span.flags & SPAN_HIDDEN)
			continue;
		send_span(process, &open->span, STATUS_OK, now);
		thread->covered_ns += now - open->span.start_ns - open->span.children_ns;
		open->span.children_ns = now - open->span.start_ns;
		hide(open);
		return;
	}
}

INLINE int has_room(struct process *process, struct thread *thread, struct site *site, u64 sp)
{
	if (!(site->span_flags & SPAN_INTERVAL)) {
		if (thread->open_count < MAX_DEPTH)
			return 1;
		if (site->action == ACTION_CALL && sp > thread->skipped_sp)
			thread->skipped_sp = sp;
	} else {
		if (thread->open_count < MAX_INTERVAL_DEPTH && !thread->skipped_intervals)
			return 1;
		thread->skipped_intervals++;
	}
	COUNT_FOR(process, SPANS_TOO_DEEP);
	return 0;
}

/* Put a span on the stack, all but its start time and Python stack. */
INLINE struct open_span *push(struct process *process, struct thread *thread, struct site *site,
			      u64 sp)
{
	struct open_span outside = {.span.depth = -1, .sp = NO_CALL_AROUND};
	u64 index = thread->open_count;
	struct open_span *open = open_at(thread, index);

	if (index) {
		struct open_span *parent = open_at(thread, index - 1);

		outside.span.id = parent->span.id;
		outside.span.depth = parent->span.depth;
		outside.span.link_stack = parent->span.link_stack;
		outside.sp = parent->sp;
		outside.call = parent->call;
		outside.enclosing = pick(is_same(parent->span.flags & SPAN_HIDDEN, 0), index, parent->enclosing);
	}
	/* Ids grow, so the later of the two has the higher. */
	u64 is_in_range = is_above(thread->range.id, outside.span.id) & is_range_current(process, thread);

	outside.span.id = pick(is_in_range, thread->range.id, outside.span.id);
	outside.span.depth = pick(is_in_range, thread->range.depth, outside.span.depth);
	thread->open_count++;
	open->span = (struct span){
		.id = next_id(),
		.parent = outside.span.id,
		.link_stack = outside.span.link_stack,
		.label = thread->label,
		.pid = thread->pid,
		.tid = thread->tid,
		.function = site->function,
		.depth = outside.span.depth + 1,
		.flags = site->span_flags,
		.tier = site->tier,
	};
	open->epoch = epoch_of(process, site->tier);
	open->enclosing = outside.enclosing;
	open->backtraces = 0;
	open->key = thread->key;
	open->kept = thread->kept;
	open->covers = site->covers;
	open->sp = site->action == ACTION_CALL ? sp : outside.sp;
	open->call = site->action == ACTION_CALL ? site->function : outside.call;
	return open;
}

INLINE int is_in_call(struct thread *thread)
{
	u8 flags = innermost(thread)->span.flags;

	return thread->open_count && (flags & SPAN_SILENT || !(flags & (SPAN_INTERVAL | SPAN_HIDDEN)));
}

/* The innermost open span, if the thread has run no Python since it began. */
INLINE struct open_span *native_caller(struct thread *thread, u64 position)
{
	return thread->open_count && innermost(thread)->position == position ? innermost(thread) : 0;
}
