/* The programs behind uprobes. None of them writes to the target or waits for user space. */
#include "records.h"
#include "kernel.h"
#include "machine.h"
#include "process.h"
#include "python.h"
#include "readers.h"
#include "spans.h"
#include "ranges.h"

INLINE struct site *site_of(struct registers *regs, struct process **process)
{
	u64 place = link_cookie(regs) + regs->ip;
	u64 key = place & (1ULL << PARITY_SHIFT) - 1;

	*process = process_in(place >> SLOT_SHIFT);
	/* A vfork child shares the target's memory, and with it the target's probes. */
	if (!*process || (*process)->kernel_pid != current_ids() >> 32)
		return 0;
	return map_lookup(MAP(SITES), &key);
}

INLINE u64 trap_cost(struct site *site)
{
	return site->flags & SITE_STEPPED ? CONTROL->step_ns : CONTROL->trap_ns;
}

INLINE u8 *used_flag(struct process *process, struct site *site)
{
	return &process->used[masked(site->function, MAX_FUNCTIONS - 1)];
}

INLINE void hold_for_library(struct process *process)
{
	struct member *member = current_member();
	u64 pages = kernel_word(kernel_word(current_task() + TASK_STRUCT_MM) + MM_STRUCT_EXEC_VM);

	if (!member || pages == process->code_pages)
		return;
	process->code_pages = pages;
	hold_if_harmless(member);
	announce(EVENT_LOAD, process->pid, process->kernel_pid, 0);
}

/* A link holds only within one window: in a gap, its key may have been reused unseen. */
INLINE u64 origin_key(struct process *process, struct thread *thread, struct site *site)
{
	return mix(mix(process->salt, process->tiers[at_most(site->tier, TIERS - 1)].epoch), thread->key);
}

/* A call that is made from native code has its caller's Python stack, which saves the walk. Each
 * read costs as much as the rest of a nested call, so the frame that was last found is tried first. */
INLINE void look_at_python(struct process *process, struct thread *thread)
{
	struct python *python = &process->python;
	struct open_span *caller = 0;

	if (thread->open_count && thread->python_state &&
	    user_word(thread->python_state + python->thread_frame) == thread->python_entry) {
		thread->python_position = position_of(process, thread->python_frame);
		caller = native_caller(thread, thread->python_position);
	}
	if (!caller) {
		u64 state = thread->python_state = thread_state(process, thread->python_state);

		thread->python_entry = state ? user_word(state + python->thread_frame) : 0;
		thread->python_frame = frame_from_entry(python, thread->python_entry);
		thread->python_position = position_of(process, thread->python_frame);
		caller = native_caller(thread, thread->python_position);
	}
	thread->is_from_python = !caller;
	if (caller)
		thread->stack = caller->span.stack;
}

INLINE int wants_annotation(struct thread *thread, struct site *site, u64 sp)
{
	struct span *span = &innermost(thread)->span;

	if (!is_in_call(thread))
		return 0;
	if (site->flags & SITE_BACKTRACE && innermost(thread)->backtraces >= (site->rank + 1) * BACKTRACES_PER_RANK)
		return 0;
	/* A ret may be shared with a function that the call has merely called. */
	if (site->exit == EXIT_RETURN && innermost(thread)->sp != sp)
		return 0;
	return !site->within || site->within == span->function;
}

INLINE void annotate(struct thread *thread, struct site *site)
{
	struct open_span *open = innermost(thread);
	u64 floor = site->rank * BACKTRACES_PER_RANK;

	open->span.label = thread->label;
	open->backtraces = pick(is_above(floor, open->backtraces), floor, open->backtraces) +
			   (site->flags & SITE_BACKTRACE) / SITE_BACKTRACE;
}

/* Sets `thread->label` and `thread->key`. */
INLINE void read_arguments(struct process *process, struct thread *thread, struct registers *regs,
			   struct site *site)
{
	struct open_span *around = innermost(thread);
	u32 reader = site->reader;

	if (site->flags & SITE_OUTERMOST && !thread->is_from_python && around->span.flags & SPAN_OUTER)
		reader = 0;
	thread->is_absorbed = site->part_of && site->part_of == around->covers && !thread->is_from_python;
	if (thread->is_absorbed)
		reader = 0;
	thread->kept = around->kept;
	thread->header = (struct fields_record){DEFINES_FIELDS, site->function, .pid = process->pid};
	thread->label = site->function;
	if (site->action == ACTION_ANNOTATE)
		thread->label = thread->header.annotates = around->span.label;
	if (site->flags & SITE_BACKTRACE) {
		int is_annotation = site->action == ACTION_ANNOTATE;
		u64 place = is_annotation ? mix(around->span.function, around->kept) :
					    mix(thread->python_position, regs->sp);

		thread->header.backtrace =
			backtrace(process, regs, place, is_annotation ? around->sp - regs->sp : MAX_BACKTRACE);
	}
	run_reader(thread, regs, reader);
	if (!(thread->position | thread->header.backtrace))
		return;
	thread->header.epoch = process->tiers[TIER_RARE].epoch + process->lessons_lost;
	u64 label = label_fields(process, thread);

	if (label)
		thread->label = label;
	else if ((site->span_flags | around->span.flags) & SPAN_SILENT)
		ADD(process->lessons_lost, 1);
}

INLINE void stop_here(struct process *process, struct thread *thread, struct registers *regs, struct site *site)
{
	struct member *member = current_member();
	/* The fields have been sent, and BPF's stack is small. */
	struct stop_event *stop = (struct stop_event *)thread->fields;

	stop->event = (struct event){now_ns(), EVENT_STOP, process->pid, process->kernel_pid};
	stop->stack = thread->stack == STACK_NONE ? innermost(thread)->span.link_stack : thread->stack;
	stop->label = thread->label;
	stop->tid = thread->tid;
	stop->function = site->function;
	if (!member || is_defined(stop->stack ^ PASSES) || is_defined(~thread->label ^ PASSES))
		return;
	read_kernel(stop->registers, sizeof(stop->registers), (u64)regs);
	hold(member);
	send_event(stop, sizeof(*stop));
}

INLINE struct open_span *begin(struct process *process, struct thread *thread, struct site *site, u64 sp, u64 now)
{
	u64 key = origin_key(process, thread, site);
	struct origin *origin = site->flags & SITE_LINKED ? map_lookup(MAP(ORIGINS), &key) : 0;
	struct open_span *open = push(process, thread, site, sp);

	open->span.start_ns = now;
	open->span.stack = thread->stack;
	open->span.flags |= thread->is_from_python * SPAN_FIRST_ON_STACK;
	if (site->flags & SITE_LINKED) {
		open->span.link = origin ? origin->span : 0;
		open->span.link_stack = origin ? origin->stack : 0;
	}
	u64 has_silent_key = is_same(thread->key, site->silent_key) & ~is_same(site->silent_key, 0);

	if (thread->is_absorbed | site->span_flags & SPAN_SILENT | has_silent_key) {
		open->span.flags |= SPAN_SILENT;
		hide(open);
	}
	/* An interval that outlasts the call which began it could meet that position from another line. */
	int outlasts = site->action == ACTION_BEGIN && thread->is_from_python;

	open->position = outlasts ? NO_POSITION : thread->python_position;
	return open;
}

INLINE void remember_origin(struct process *process, struct thread *thread, struct site *site, u64 span)
{
	struct origin origin = {span, thread->stack};
	u64 key = origin_key(process, thread, site);

	/* A worker that hands the work on passes along the line that it came from. */
	if (origin.stack == STACK_NONE && thread->open_count)
		origin.stack = innermost(thread)->span.link_stack;
	map_update(MAP(ORIGINS), &key, &origin, 0);
}

/* Each costly part appears here once, because all is inlined and the verifier's patience is short.
 * Returns the span that began, if any. */
INLINE struct open_span *act(struct process *process, struct thread *thread, struct registers *regs,
			     struct site *site, u64 sp, u64 now)
{
	volatile u8 *action = &site->action; /* read anew, so that the verifier can merge paths */

	thread->is_from_python = 0;
	if (*action == ACTION_ANNOTATE && !wants_annotation(thread, site, sp))
		return 0;
	if (*action != ACTION_ANNOTATE && *action != ACTION_END)
		look_at_python(process, thread);
	read_arguments(process, thread, regs, site);
	if (*(volatile u64 *)&thread->is_from_python)
		thread->stack = stack_from(process, thread->python_frame);

	if (*action == ACTION_END) {
		end_interval(process, thread, site, now);
	} else if (*action == ACTION_ANNOTATE) {
		annotate(thread, site);
	} else if (*action == ACTION_ORIGIN) {
		remember_origin(process, thread, site, thread->is_from_python ? 0 : innermost(thread)->span.id);
	} else if (has_room(process, thread, site, sp)) {
		struct open_span *open = begin(process, thread, site, sp, now);

		if (site->span_flags & SPAN_ORIGIN)
			remember_origin(process, thread, site, open->span.id);
		if (site->flags & SITE_STOPS)
			stop_here(process, thread, regs, site);
		if (*action != ACTION_MOMENT)
			return open;
		pop(process, thread, STATUS_OK, now);
	}
	return 0;
}

/* A call whose caller began before the probes were armed would pass for its Python line's own. So
 * until a thread has moved on in Python, one that comes from its own library does not. */
INLINE void doubt_caller(struct process *process, struct thread *thread, struct registers *regs, struct site *site,
			 struct open_span *open)
{
	if (thread->calls_epoch != process->tiers[TIER_CALLS].epoch) {
		thread->calls_epoch = process->tiers[TIER_CALLS].epoch;
		thread->doubted_position = process->opens_mid_call * thread->python_position;
	}
	thread->doubted_position &= is_same(thread->doubted_position, thread->python_position);
	if (!thread->doubted_position)
		return;
	u64 cookie = link_cookie(regs), file = (cookie + regs->ip) >> FILE_SHIFT << FILE_SHIFT;

	if (cookie + return_address(regs) - file < site->file_size)
		open->span.flags &= ~SPAN_FIRST_ON_STACK;
}

/* Returns the span that began here, if it is still open. */
INLINE struct open_span *follow(struct process *process, struct registers *regs, struct site *site, u64 now)
{
	struct thread *thread = current_thread(process);
	struct open_span *open = 0;
	u64 sp = regs->sp - (site->flags & SITE_IN_CALLER) / SITE_IN_CALLER * RETURN_ADDRESS_SIZE;

	if (!thread)
		return 0;
	unwind(process, thread, site, sp, now);
	if (site->action != ACTION_NONE && site->action != ACTION_CATCH)
		open = act(process, thread, regs, site, sp, now);
	if (site->exit != EXIT_NONE && condition_holds(regs, site->condition)) {
		leave(process, thread, site, sp, site->flags & SITE_STATUS && status_result(regs), now);
		open = 0;
	}
	track_ranges(process, thread, site, now);
	if (open && thread->is_from_python && site->file_size)
		doubt_caller(process, thread, regs, site, open);
	return open;
}

int on_site(struct registers *regs)
{
	u64 began = now_ns();
	struct process *process;
	struct site *site = site_of(regs, &process);
	struct open_span *open = 0;

	if (!site)
		return 0;
	struct allowance *tier = &process->tiers[at_most(site->tier, TIERS - 1)];

	if (site->action == ACTION_FREE_CODE) {
		forget_code(process, first_argument(regs));
	} else if (site->action == ACTION_LOAD) {
		hold_for_library(process);
	} else {
		*used_flag(process, site) = USED_CALLED;
		if (site->flags & SITE_REVISES)
			ADD(process->label_epoch, 1);
		if (is_armed(tier) && !CONTROL->stopped)
			open = follow(process, regs, site, began);
	}
	u64 ended = now_ns();

	/* Our own work is not the callee's time. */
	if (open)
		open->span.start_ns = ended;
	charge(process, tier, trap_cost(site) + at_most(ended - began, MAX_HANDLER_NS), ended);
	return 0;
}

/* On the entry of a function that windows leave out. The first call ends the open window, which
 * would otherwise miss it. */
int on_discovery(struct registers *regs)
{
	struct process *process;
	struct site *site = site_of(regs, &process);

	if (!site)
		return 0;
	u64 now = now_ns();
	u8 *used = used_flag(process, site);

	if (!*used) {
		*used = USED_CALLED;
		if (process->window == WINDOW_READY || process->window == WINDOW_OPEN)
			process->window = WINDOW_SPOILED;
		disarm(process, &process->tiers[TIER_CALLS], now);
	}
	charge(process, &process->tiers[TIER_DISCOVERY], trap_cost(site), now);
	return 0;
}

/* A function that is hit while the tier is over its allowance is marked, and the supervisor replaces
 * the link with one that leaves it out. For a moment both are in; the parity says which counts. */
int on_count(struct registers *regs)
{
	u64 began = now_ns();
	struct process *process;
	struct site *site = site_of(regs, &process);

	if (!site || (link_cookie(regs) + regs->ip) >> PARITY_SHIFT & 1 ^ process->counter_parity)
		return 0;
	struct allowance *tier = &process->tiers[TIER_CALL_COUNTERS];
	u8 *used = used_flag(process, site);

	if (*used != USED_TOO_HOT) {
		struct call_count first = {0, stack_from(process, innermost_frame(process)), process->pid, site->function};
		u64 key = mix(mix(process->salt, first.stack), first.function);
		struct call_count *counter = map_lookup(MAP(CALL_COUNTERS), &key);

		if (!counter) {
			map_update(MAP(CALL_COUNTERS), &key, &first, ONLY_IF_NEW);
			counter = map_lookup(MAP(CALL_COUNTERS), &key);
		}
		if (counter)
			ADD(counter->count, 1);
		else
			COUNT_FOR(process, CALLS_UNCOUNTED);
		if (!is_armed(tier) && (!counter || counter->count > FEW_CALLS))
			*used = USED_TOO_HOT;
		else if (!*used) /* another thread may just have marked it */
			*used = USED_CALLED;
	}
	u64 ended = now_ns();

	charge(process, tier, trap_cost(site) + at_most(ended - began, MAX_HANDLER_NS), ended);
	return 0;
}

/* For calibration. */
int on_nothing(struct registers *regs)
{
	return 0;
}
