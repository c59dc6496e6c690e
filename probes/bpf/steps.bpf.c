/* Step markers: entry probes that stay in, and open and close windows between two steps.
 *
 * A marker may be on any site. The tracer judges each distinct reading once, and leaves its verdict
 * in MAP(SEEN). A reading without a verdict is reported, so one that is evicted is judged again. */
#include "records.h"
#include "kernel.h"
#include "process.h"
#include "python.h"
#include "readers.h"
#include "spans.h"

#define MARK_DECODING_NS 15000
#define ALONE_AFTER_NS 50000

INLINE int has_verdict(struct process *process, u64 subject, u64 verdict)
{
	return is_defined((process->marker_salt ^ subject) + verdict);
}

/* The ranks of a job reach the same boundary one after another. The first begins a round and
 * decides for all. Returns whether the step that begins here is to be traced. */
INLINE int join_round(struct process *process, u64 now)
{
	struct job *job = &CONTROL->jobs[masked(process->job, MAX_PROCESSES - 1)];
	u64 round = *(volatile u64 *)&job->round;

	if (process->round == round || (s64)(now - job->round_ns) > (s64)job->skew_ns) {
		/* Ranks that get here together write the same values, and only one adds to the round. */
		if (job->open_after_ns && now >= job->open_after_ns) {
			job->until_round = round + 1 + job->window_steps;
			job->open_after_ns = 0;
		}
		job->round_ns = now;
		(void)__sync_val_compare_and_swap(&job->round, round, round + 1);
		round++;
	}
	process->round = round;
	return round < job->until_round;
}

INLINE void cross_boundary(struct process *process, struct thread *thread, u64 now)
{
	struct allowance *calls = &process->tiers[TIER_CALLS];

	process->boundary_ns = now;
	process->cues_at_boundary = process->cues;
	if (!join_round(process, now)) {
		if (process->window == WINDOW_OPEN && is_armed(calls)) {
			process->window = WINDOW_WHOLE;
			disarm(process, calls, now);
		}
	} else if (process->window == WINDOW_READY) {
		process->window_opened_ns = now;
		process->spent_at_opening_ns = calls->spent_ns;
		if (__sync_val_compare_and_swap(&process->window, WINDOW_READY, WINDOW_OPEN) == WINDOW_READY)
			calls->epoch |= 1;
		/* This thread is known not to be inside a call. */
		thread->calls_epoch = calls->epoch;
		thread->doubted_position = 0;
	}
}

/* `mm->rss_stat` has four counts of pages: of files, anonymous, swapped and shared. They are plain
 * words before Linux 6.2, and since then per-CPU counters, whose sums lag by a few pages a CPU. */
INLINE void read_resident_pages(struct mark_record *record)
{
	u64 size = (MM_STRUCT_BINFMT - MM_STRUCT_RSS_STAT) / 4;
	u64 is_per_cpu = is_same(size, SIZEOF_PERCPU_COUNTER), is_known = is_per_cpu | is_same(size, 8);
	u64 first = kernel_word(current_task() + TASK_STRUCT_MM) + MM_STRUCT_RSS_STAT +
		    (PERCPU_COUNTER_COUNT & is_per_cpu);

	record->file_pages = kernel_word(first);
	record->anonymous_pages = kernel_word(first + size) + kernel_word(first + 3 * size) & is_known;
}

/* The tracer decodes marks one by one. Where it shares a CPU with the process, that costs the process
 * several times as much as the hit. */
INLINE void charge_decoding(struct process *process)
{
	u64 cost_ns = process->shares_our_cpu * MARK_DECODING_NS;

	ADD(process->tiers[TIER_STEPS].spent_ns, cost_ns);
	ADD(process->tiers[TIER_STEPS].decoding_ns, cost_ns);
}

INLINE void mark(struct process *process, struct thread *thread, struct registers *regs, struct site *site, u64 now)
{
	thread->kept = 0;
	thread->header = (struct fields_record){DEFINES_FIELDS, site->function, .pid = process->pid};
	thread->header.epoch = process->tiers[TIER_RARE].epoch + process->lessons_lost;
	thread->label = site->function;
	run_reader(thread, regs, site->reader * !has_verdict(process, site->function, VERDICT_UNREAD));
	if (thread->position)
		thread->label = label_fields(process, thread);
	if (has_verdict(process, thread->label, VERDICT_IGNORED))
		return;
	thread->stack = stack_from(process, innermost_frame(process));

	struct mark_record record = {
		.type = DEFINES_MARK,
		.pid = process->pid,
		.tid = thread->tid,
		.function = site->function,
		.time_ns = now,
		.label = thread->label,
		.stack = thread->stack,
		.cues = process->cues,
		.stretch = process->tiers[TIER_STEPS].epoch + process->marks_lost,
		.is_boundary = has_verdict(process, thread->label + 3 * thread->stack, VERDICT_BOUNDARY),
	};

	read_resident_pages(&record);
	record.gpu = process->gpu;
	read_words((u64 *)&record.gpu_allocated, 1, process->gpu_allocated_at, 0);
	read_words((u64 *)&record.gpu_reserved, 1, process->gpu_reserved_at, 0);
	if (!record.label || record.stack == STACK_UNKNOWN || define(&record, sizeof(record)))
		ADD(process->marks_lost, 1);
	charge_decoding(process);
	if (record.is_boundary && (!process->wants_cue || process->cues != process->cues_at_boundary))
		cross_boundary(process, thread, now);
}

/* The kernel runs the newest probe of an instruction first. A marker must run before `on_site`, or
 * its own call would fall into the step before. So while the calls are in, it is attached a second
 * time, in front. That copy does the work, and tells the other, which follows, to do nothing. */
int on_step(struct registers *regs)
{
	u64 began = now_ns();
	struct process *process;
	struct site *site = site_of(regs, &process);

	if (!site || CONTROL->stopped)
		return 0;
	struct allowance *tier = &process->tiers[TIER_STEPS];
	struct thread *thread = is_armed(tier) ? current_thread(process) : 0;

	if (thread) {
		u64 is_in_front = (link_cookie(regs) + regs->ip) >> PARITY_SHIFT & 1;
		u64 was_done = thread->marked_in_front == tier->epoch;

		thread->marked_in_front = is_in_front * tier->epoch;
		if (was_done && !is_in_front)
			return 0;
		if (site->action == ACTION_STEP_CUE)
			ADD(process->cues, 1);
		else
			mark(process, thread, regs, site, began);
	}
	u64 ended = now_ns(), handler_ns = at_most(ended - began, MAX_HANDLER_NS);
	u64 is_alone = is_above(began, process->marker_hit_ns + ALONE_AFTER_NS);

	process->marker_hit_ns = ended;
	charge(process, tier, trap_cost(site) + handler_ns + (cold_cost(handler_ns) & is_alone), ended);
	return 0;
}
