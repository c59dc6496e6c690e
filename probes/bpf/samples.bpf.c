/* Wall-clock sampling. A thread on a CPU is sampled by its own clock. Any other is sampled by the
 * process's ticker, which cannot read user memory and so uses what `on_switch` left for it.
 * While the threads' clocks are paused, the ticker samples them all, and most have no stack. */
#include "records.h"
#include "kernel.h"
#include "machine.h"
#include "process.h"
#include "python.h"

#define TASK_RUNNING 0
#define TASK_DEAD 0x80
#define TRAPS_PER_SWITCH 3 /* what it costs to stop one thread's events and start another's */

INLINE u64 switches_of(u64 task)
{
	return kernel_word(task + TASK_STRUCT_NVCSW) + kernel_word(task + TASK_STRUCT_NIVCSW);
}

/* They run from the start, before their tier is first armed. */
INLINE int are_clocks_paused(struct process *process)
{
	u64 epoch = process->tiers[TIER_CLOCKS].epoch;

	return is_above(epoch, 0) & ~epoch & 1;
}

INLINE struct off_cpu *current_off_cpu(struct process *process)
{
	u32 kernel_tid = current_ids();
	struct off_cpu *off_cpu = map_lookup(MAP(OFF_CPU), &kernel_tid);
	struct off_cpu blank = {.stack = STACK_UNKNOWN};

	if (!off_cpu) {
		announce_thread(process->pid, visible_id(current_task()));
		map_update(MAP(OFF_CPU), &kernel_tid, &blank, 0);
	}
	OPAQUE(kernel_tid); /* one look-up for both paths, so that the verifier merges them */
	return map_lookup(MAP(OFF_CPU), &kernel_tid);
}

INLINE u64 user_register(u64 offset)
{
	u64 regs = user_registers(current_typed_task());

	return kernel_word(regs + offset);
}

#define USER_REGISTER(name) user_register(__builtin_offsetof(struct registers, name))

INLINE void send_sample(struct process *process, struct sample *sample)
{
	if (send(MAP(SAMPLES), sample, sizeof(*sample)))
		COUNT_FOR(process, SAMPLES_LOST);
}

int on_clock(void *context)
{
	u64 began = now_ns();
	struct process *process = current_process();
	struct off_cpu *off_cpu = process && !are_clocks_paused(process) ? current_off_cpu(process) : 0;

	/* A thread born while we attached has both an inherited clock and one of its own. */
	if (!off_cpu || CONTROL->stopped || began - off_cpu->sampled_ns < process->sample_period_ns / 2)
		return 0;
	off_cpu->sampled_ns = began;
	struct sample sample = {
		.time_ns = began,
		.address = USER_REGISTER(ip),
		.pid = process->pid,
		.tid = visible_id(current_task()),
		.state = STATE_RUNNING,
		.weight_ns = process->sample_period_ns,
	};

	sample.stack = stack_from(process, innermost_frame(process));
	send_sample(process, &sample);
	ADD(process->samples, 1);
	u64 handler_ns = now_ns() - began;

	ADD(process->sampling_ns, handler_ns + cold_cost(handler_ns));
	return 0;
}

/* The only futexes inside _PyRuntime are those of the GIL. */
INLINE int waits_for_gil(struct python *python)
{
	u64 futex = USER_REGISTER(SYSCALL_ARGUMENT);

	return USER_REGISTER(syscall) == SYSCALL_FUTEX && futex >= python->runtime_start &&
	       futex < python->runtime_end;
}

int on_switch(void *context)
{
	u64 began = now_ns();
	struct process *process = current_process();

	if (!process || CONTROL->stopped)
		return 0;
	struct allowance *tier = &process->tiers[TIER_OFF_CPU];
	struct off_cpu *off_cpu = is_armed(tier) ? current_off_cpu(process) : 0;

	if (off_cpu) {
		/* First, or older verifiers check the walk once for each outcome of the rest. */
		off_cpu->stack = stack_from(process, innermost_frame(process));
		off_cpu->address = USER_REGISTER(ip);
		off_cpu->wants_gil = waits_for_gil(&process->python);
		off_cpu->switches = switches_of(current_task());
	}
	u64 ended = now_ns();

	/* The trap's cost stands in for that of getting here, which is smaller. */
	charge(process, tier, CONTROL->trap_ns + ended - began, ended);
	return 0;
}

struct tick {
	u64 slot;
	u64 now;
	u64 head; /* of the list of threads */
	u64 node;
	u64 switches; /* these two are sums over the threads so far */
	u64 running;
};

INLINE void sample_thread(struct process *process, u64 task, struct tick *tick)
{
	u32 state = kernel_int(task + TASK_STRUCT___STATE);
	u64 is_running = kernel_int(task + TASK_STRUCT_ON_CPU) & 1, switches = switches_of(task);

	tick->switches += switches;
	tick->running += is_running;
	if ((is_running && !are_clocks_paused(process)) || state & TASK_DEAD)
		return;
	u32 kernel_tid = kernel_int(task + TASK_STRUCT_PID);
	struct sample sample = {
		.time_ns = tick->now,
		.stack = STACK_UNKNOWN,
		.switches = switches,
		.pid = process->pid,
		.tid = visible_id(task),
		.state = STATE_BLOCKED,
		.weight_ns = process->sample_period_ns,
	};
	struct off_cpu *off_cpu = map_lookup(MAP(OFF_CPU), &kernel_tid);

	if (off_cpu && off_cpu->switches == switches && !is_running) {
		sample.stack = off_cpu->stack;
		sample.address = off_cpu->address;
		sample.state = off_cpu->wants_gil ? STATE_GIL : STATE_BLOCKED;
	}
	if (state == TASK_RUNNING)
		sample.state = STATE_RUNNABLE;
	if (is_running)
		sample.state = STATE_RUNNING;
	/* No lock is held, so a thread may die under us. */
	if (kernel_int(task + TASK_STRUCT_TGID) == process->kernel_pid)
		send_sample(process, &sample);
}

/* Returns whether another thread follows. */
long sample_next_thread(struct tick *tick)
{
	struct process *process = tick ? process_in(tick->slot) : 0;

	if (!process)
		return 0;
	if (tick->node != tick->head)
		sample_thread(process, tick->node - TASK_STRUCT_THREAD_NODE, tick);
	tick->node = kernel_word(tick->node);
	return tick->node && tick->node != tick->head;
}

/* Threads that run side by side switch side by side, which delays the job only once. */
INLINE void charge_switches(struct process *process, struct tick *tick)
{
	struct allowance *tier = &process->tiers[TIER_CLOCKS];
	u64 before = process->switches;

	process->switches = tick->switches;
	if (!before || tick->switches <= before || !is_armed(tier)) /* the sum falls as a thread ends */
		return;
	u64 cost_ns = (tick->switches - before) * TRAPS_PER_SWITCH * CONTROL->trap_ns / (tick->running ?: 1);

	charge(process, tier, cost_ns < process->sample_period_ns ? cost_ns : process->sample_period_ns, tick->now);
}

/* Samples one process's threads only, whichever task it interrupted. */
int on_tick(void *context)
{
	u64 began = now_ns();
	struct process *process = process_in(link_cookie(context));

	if (!process || !process->task || CONTROL->stopped)
		return 0;
	u64 head = kernel_word(process->task + TASK_STRUCT_SIGNAL) + SIGNAL_STRUCT_THREAD_HEAD;
	struct tick tick = {link_cookie(context), began, head, head};

#pragma nounroll
	for (u32 i = 0; i <= MAX_SAMPLED_THREADS && CALL(sample_next_thread, &tick); i++)
		;
	if (tick.node && tick.node != head)
		COUNT_FOR(process, SAMPLES_SKIPPED);
	charge_switches(process, &tick);
	/* On a CPU that is idle or another's, the interrupt delays nothing that we trace. */
	process->ticks += current_process() != 0;
	process->ticking_ns += now_ns() - began;
	return 0;
}
