/* A framework's allocations and frees, each allocation with its operator and Python stack. */
#include "records.h"
#include "kernel.h"
#include "machine.h"
#include "process.h"
#include "python.h"
#include "readers.h"
#include "spans.h"

#define MAX_NESTED_OPERATORS 32

/* The integer that the reader gave at this place, or 0 if it gave fewer. */
INLINE u64 integer_field(struct thread *thread, const u32 index)
{
	return *(u64 *)(thread->fields + 16 * index + 8) & is_above(thread->position, 16 * index);
}

/* The outermost operator among the open calls that the thread's Python position has made. */
INLINE void find_operator(struct thread *thread, struct memory_event *event)
{
#pragma nounroll
	for (u32 outwards = 1; outwards <= MAX_NESTED_OPERATORS; outwards++) {
		struct open_span *open = open_at(thread, thread->open_count - outwards);
		u64 is_own = is_same(open->position, thread->python_position);
		u64 is_operator = is_own & is_same(open->covers, COVERS_OPERATOR);

		if (outwards > *(volatile u32 *)&thread->open_count ||
		    !(is_own | is_same(open->position, NO_POSITION)))
			break;
		event->label = pick(is_operator, open->span.label, event->label);
		event->operator = pick(is_operator, open->span.function, event->operator);
	}
}

INLINE long report_allocation(struct process *process, struct thread *thread, struct registers *regs,
			      struct site *site, u64 now)
{
	struct memory_event *event = &thread->memory_event;

	run_reader(thread, regs, site->reader);
	*event = (struct memory_event){
		.time_ns = now,
		.address = integer_field(thread, 0),
		.bytes = integer_field(thread, 1),
		.allocated = integer_field(thread, 2),
		.reserved = integer_field(thread, 3),
		.device = integer_field(thread, 4),
		.pid = process->pid,
		.tid = thread->tid,
		.allocator = site->function,
		.stretch = process->tiers[TIER_CALLS].epoch << 32 | (u32)process->allocations_lost,
	};
	if (!event->address) /* a tensor without elements */
		return 0;
	if (event->bytes > 0) {
		unwind(process, thread, site, regs->sp, now);
		look_at_python(process, thread);
		if (*(volatile u64 *)&thread->is_from_python)
			thread->stack = stack_from(process, thread->python_frame);
		event->stack = thread->stack;
		event->link_stack = innermost(thread)->span.link_stack & is_above(thread->open_count, 0);
		find_operator(thread, event);
	}
	return send(MAP(MEMORY), event, sizeof(*event));
}

/* These probes go in and out with the calls, whose open spans name the operator. */
int on_allocation(struct registers *regs)
{
	u64 began = now_ns();
	struct process *process;
	struct site *site = site_of(regs, &process);

	if (!site)
		return 0;
	struct allowance *tier = &process->tiers[TIER_CALLS];

	if (is_armed(tier) && !CONTROL->stopped) {
		struct thread *thread = current_thread(process);

		if (!thread || report_allocation(process, thread, regs, site, began)) {
			ADD(process->allocations_lost, 1);
			COUNT_FOR(process, ALLOCATIONS_LOST);
		}
	}
	u64 ended = now_ns();

	charge(process, tier, trap_cost(site) + at_most(ended - began, MAX_HANDLER_NS), ended);
	return 0;
}
