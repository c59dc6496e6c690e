/* Which processes are ours, and what their probes may still cost. */
#pragma once

INLINE struct process *process_in(u32 slot)
{
	return map_lookup(MAP(PROCESSES), &slot);
}

INLINE u32 slot_of(struct process *process)
{
	u8 *first = (u8 *)process_in(0);

	return first ? (u64)((u8 *)process - first) / sizeof(*process) : 0;
}

INLINE struct member *current_member(void)
{
	u32 kernel_pid = current_ids() >> 32;

	return map_lookup(MAP(FAMILY), &kernel_pid);
}

INLINE struct process *current_process(void)
{
	struct member *member = current_member();

	return member ? process_in(member->slot) : 0;
}

/* A task's id in the tracer's pid namespace, which is the task's own or one around it. */
INLINE u32 visible_id(u64 task)
{
	u64 pid = kernel_word(task + TASK_STRUCT_THREAD_PID);

	return kernel_int(pid + PID_NUMBERS + SIZEOF_UPID * CONTROL->pid_level + UPID_NR);
}

INLINE void send_event(const void *event, u64 size)
{
	if (ring_output(MAP(EVENTS), event, size, RING_WAKE))
		COUNT(EVENTS_LOST);
}

INLINE void announce(u32 type, u32 pid, u32 kernel_pid, u32 parent)
{
	struct event event = {now_ns(), type, pid, kernel_pid, parent};

	send_event(&event, sizeof(event));
}

INLINE void announce_thread(u32 pid, u32 tid)
{
	struct thread_record record = {DEFINES_THREAD, pid, tid, .time_ns = now_ns()};

	current_name(record.name, sizeof(record.name));
	define(&record, sizeof(record));
}

/* Stop the current process until the tracer has seen the event. The signal goes first, so that
 * the tracer's SIGCONT cannot overtake it. */
INLINE void hold(struct member *member)
{
	member->held = 1;
	signal_thread(SIGNAL_STOP);
}

INLINE u64 group_of(u64 task)
{
	const u64 process_group = 2; /* PIDTYPE_PGID */

	return kernel_word(kernel_word(task + TASK_STRUCT_SIGNAL) + SIGNAL_STRUCT_PIDS + 8 * process_group);
}

/* For `tracer run`, so that its first call is not missed. */
INLINE void hold_if_harmless(struct member *member)
{
	u64 task = current_task(), parent_task = kernel_word(task + TASK_STRUCT_REAL_PARENT);
	u32 parent_pid = kernel_int(parent_task + TASK_STRUCT_TGID);
	struct member *parent = map_lookup(MAP(FAMILY), &parent_pid);
	u8 overlooks = parent_pid == CONTROL->holding ? OVERLOOKS_ALL_STOPS : parent ? parent->overlooks : 0;

	if (!CONTROL->holding || (s64)(now_ns() - CONTROL->tracer_alive_ns) > WATCHDOG_NS)
		return;
	if (overlooks == OVERLOOKS_ALL_STOPS ||
	    (overlooks == OVERLOOKS_STOPS_IN_GROUP && group_of(task) == group_of(parent_task)))
		hold(member);
}

INLINE int is_armed(struct allowance *tier)
{
	return tier->epoch & 1;
}

/* Stop recording at once, and wake the supervisor to take the probes out. */
INLINE void disarm(struct process *process, struct allowance *tier, u64 now)
{
	u64 epoch = tier->epoch, pid = process->pid;

	if (!(epoch & 1))
		return;
	tier->disarmed_ns = now;
	if (__sync_val_compare_and_swap(&tier->epoch, epoch, epoch + 1) == epoch)
		ring_output(MAP(ALARMS), &pid, sizeof(pid), RING_WAKE);
}

#define MAX_COLD_NS 15000

/* What an event that comes alone costs beyond its trap and its handler: the kernel's path is out of
 * the caches, and then so is the job's. The handler's own time tells how cold they were. */
INLINE u64 cold_cost(u64 handler_ns)
{
	return at_most(2 * handler_ns, MAX_COLD_NS);
}

INLINE void charge(struct process *process, struct allowance *tier, u64 cost_ns, u64 now)
{
	ADD(tier->spent_ns, cost_ns);
	if (tier->spent_ns > tier->limit_ns)
		disarm(process, tier, now);
}
