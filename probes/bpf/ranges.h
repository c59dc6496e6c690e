/* Ranges: intervals that last from their own begin to their own end, wherever those are called.
 *
 * One may outlive the call that began it, or end on another thread, so it is not on its thread's
 * stack of spans. It is in a map under its key, in a list of those that the same thread began. Only
 * the newest of that list takes children and has time of its own. There is no loop here. */
#pragma once

INLINE struct range *range_at(u64 key)
{
	return map_lookup(MAP(RANGES), &key);
}

/* Without a key, an end belongs to the thread's last such begin. */
INLINE u64 range_key(struct process *process, struct thread *thread, struct site *site)
{
	if (thread->key)
		return as_key(mix(mix(process->salt, site->function), thread->key));
	u64 number = site->action == ACTION_BEGIN ? ++thread->keyless_ranges : thread->keyless_ranges--;

	return as_key(mix(mix(process->salt, ~current_ids()), number));
}

INLINE void make_newest(struct thread *thread, struct range *range, u64 key)
{
	range->mark_ns = thread->covered_ns;
	thread->range = (struct newest_range){key, range->span.id, range->epoch, range->span.depth, range->span.tier};
}

/* Books the calls that have ended since this range became its thread's newest. */
INLINE void book_calls(struct thread *thread, struct range *range)
{
	range->span.children_ns += thread->covered_ns - range->mark_ns;
}

/* A range that ends inside the call that began it is that call's child. Any other has left it. */
INLINE void settle_with_call(struct thread *owner, struct range *range, u64 self_ns)
{
	if (!range->call)
		return;
	if (owner && range->call_level <= owner->open_count) {
		struct span *call = &open_at(owner, range->call_level - 1)->span;

		if (call->id == range->call) {
			call->children_ns += self_ns;
			return;
		}
	}
	if (range->span.parent == range->call)
		range->span.parent = range->outer_range;
}

INLINE void end_range(struct process *process, u64 key, u8 status, u64 now)
{
	struct range *range = range_at(key);

	if (!range)
		return;
	struct thread *owner = map_lookup(MAP(THREADS), &range->kernel_tid);
	struct range *older = range_at(range->older), *newer = range_at(range->newer);

	if (older)
		older->newer = range->newer;
	if (newer) {
		newer->older = range->older;
		range->span.children_ns += now - range->mark_ns;
	} else if (owner && owner->range.key == key) {
		book_calls(owner, range);
		owner->range = (struct newest_range){};
		if (older) {
			older->span.children_ns += now - older->mark_ns;
			make_newest(owner, older, range->older);
		}
	}
	if (owner && owner->open_ranges)
		owner->open_ranges--;
	if (range->epoch != epoch_of(process, range->span.tier))
		status = STATUS_DISARMED;
	s64 self_ns = now - range->span.start_ns - range->span.children_ns;

	settle_with_call(owner, range, status == STATUS_DISARMED || self_ns < 0 ? 0 : self_ns);
	send_span(process, &range->span, status, now);
	map_delete(MAP(RANGES), &key);
}

/* Moves the span that has just begun from the stack into the map. */
INLINE void begin_range(struct process *process, struct thread *thread, u64 key)
{
	struct open_span *open = innermost(thread);
	struct range *older = range_at(thread->range.key), *range = 0;
	u64 now = now_ns();

	thread->open_count--;
	if (!map_update(MAP(RANGES), &key, &CONTROL->blank_range, 0))
		range = range_at(key);
	if (!range) {
		COUNT_FOR(process, SPANS_TOO_DEEP);
		return;
	}
	range->span = open->span;
	range->span.start_ns = now;
	/* Where ranges overlap without end, as those of coroutines do, each has a parent still. */
	u64 enclosing = at_most(thread->open_ranges++ + thread->open_count, MAX_INTERVAL_DEPTH);

	if (range->span.depth > enclosing)
		range->span.depth = enclosing;
	range->epoch = open->epoch;
	range->kernel_tid = current_ids();
	range->call_level = open->enclosing;
	range->call = open->enclosing ? open_at(thread, open->enclosing - 1)->span.id : 0;
	range->outer_range = thread->range.id & is_range_current(process, thread);
	if (older) {
		book_calls(thread, older);
		older->mark_ns = now;
		older->newer = key;
		range->older = thread->range.key;
	}
	make_newest(thread, range, key);
}

/* After each hit. Ranges that an earlier window left open are ended too, one at a time. */
INLINE void track_ranges(struct process *process, struct thread *thread, struct site *site, u64 now)
{
	int is_range = site->span_flags & SPAN_RANGE, begins = is_range && site->action == ACTION_BEGIN;
	u64 key = is_range ? range_key(process, thread, site) : thread->range.key & ~is_range_current(process, thread);

	if (!key)
		return;
	/* A range whose key is used again has ended unseen. */
	end_range(process, key, begins ? STATUS_INFERRED : STATUS_OK, now);
	if (begins && thread->open_count && innermost(thread)->span.function == site->function)
		begin_range(process, thread, key);
}
