/* Births, execs and deaths. For a process that is not ours, each is one failed look-up. */
#include "records.h"
#include "kernel.h"
#include "machine.h"
#include "process.h"
#include "python.h"
#include "spans.h"
#include "ranges.h"

struct arguments {
	u64 values[4];
};

INLINE int is_alive(u64 task)
{
	return kernel_int(kernel_word(task + TASK_STRUCT_SIGNAL) + SIGNAL_STRUCT_LIVE);
}

INLINE u64 file_of(u64 descriptor)
{
	u64 files = kernel_word(current_task() + TASK_STRUCT_FILES);
	u64 table = kernel_word(kernel_word(files + FILES_STRUCT_FDT) + FDTABLE_FD);

	return kernel_word(table + descriptor * sizeof(u64));
}

/* Run by the tracer, with a perf event on the process, and the slot, `follow` and `overlooks` of
 * its member. Returns the kernel-wide pid, which a tracer in a container has no other way to learn. */
int adopt(struct arguments *arguments)
{
	u64 event = kernel_word(file_of(arguments->values[0]) + FILE_PRIVATE_DATA);
	u64 task = kernel_word(event + PERF_EVENT_HW + HW_PERF_EVENT_TARGET);
	u32 kernel_pid = kernel_int(task + TASK_STRUCT_TGID);
	struct process *process = process_in(arguments->values[1]);

	CONTROL->pid_level = kernel_int(kernel_word(current_task() + TASK_STRUCT_THREAD_PID) + PID_LEVEL);
	if (process) {
		process->kernel_pid = kernel_pid;
		process->task = task;
	}
	/* In place, since the process may be setting `held` just now. */
	struct member *member, fresh = {.pid = visible_id(task)};

	fresh.slot = NO_SLOT;
	map_update(MAP(FAMILY), &kernel_pid, &fresh, ONLY_IF_NEW);
	if ((member = map_lookup(MAP(FAMILY), &kernel_pid))) {
		member->slot = arguments->values[1];
		member->follow = arguments->values[2];
		member->overlooks = arguments->values[3];
	}
	if (!is_alive(task))
		map_delete(MAP(FAMILY), &kernel_pid);
	return kernel_pid;
}

int on_fork(struct arguments *arguments)
{
	struct member *parent = current_member();
	u64 task = arguments->values[1];

	if (!parent)
		return 0;
	u32 kernel_pid = kernel_int(task + TASK_STRUCT_TGID);
	struct member child = {.pid = visible_id(task), .slot = NO_SLOT};

	if (kernel_pid == current_ids() >> 32)
		return 0;
	child.follow = parent->follow;
	child.overlooks = parent->overlooks;
	if (parent->follow && map_update(MAP(FAMILY), &kernel_pid, &child, 0))
		COUNT(CHILDREN_UNTRACKED);
	else
		announce(EVENT_FORK, child.pid, kernel_pid, parent->pid);
	return 0;
}

INLINE void end_thread(struct process *process, u32 kernel_tid)
{
	struct thread *thread = map_lookup(MAP(THREADS), &kernel_tid);
	u64 now = now_ns();

	if (thread && process) {
#pragma nounroll
		for (u32 i = 0; i < MAX_DEPTH && thread->open_count; i++)
			pop(process, thread, is_disarmed(process, innermost(thread)) ? STATUS_DISARMED : STATUS_OPEN, now);
		/* Its ranges stay open, for another thread may end them. */
		struct range *newest = range_at(thread->range.key);

		if (newest)
			book_calls(thread, newest);
	}
	map_delete(MAP(THREADS), &kernel_tid);
	map_delete(MAP(OFF_CPU), &kernel_tid);
}

INLINE void vacate(struct process *process)
{
	if (process) {
		process->task = 0;
		process->kernel_pid = 0;
	}
}

int on_exec(struct arguments *arguments)
{
	struct member *member = current_member();

	if (!member)
		return 0;
	struct process *process = process_in(member->slot);

	end_thread(process, arguments->values[1]); /* the id that the thread had before exec */
	vacate(process);
	member->slot = NO_SLOT;
	member->overlooks = OVERLOOKS_NO_STOP;
	hold_if_harmless(member);
	announce(EVENT_EXEC, member->pid, current_ids() >> 32, 0);
	return 0;
}

int on_exit(struct arguments *arguments)
{
	struct member *member = current_member();

	if (!member)
		return 0;
	struct process *process = process_in(member->slot);
	u32 kernel_pid = current_ids() >> 32;

	end_thread(process, current_ids());
	if (process && kernel_word(kernel_word(current_task() + TASK_STRUCT_SIGNAL) + SIGNAL_STRUCT_OOM_MM))
		process->killed_ns = now_ns();
	/* A thread that dies at the same moment may come here too late; the tracer ends its spans. */
	if (!is_alive(current_task())) {
		/* The group's code comes first: this thread may have been ending by itself just then. */
		u32 status = kernel_int(kernel_word(current_task() + TASK_STRUCT_SIGNAL) + SIGNAL_STRUCT_GROUP_EXIT_CODE);

		if (process)
			process->wait_status = 1 + (status ?: kernel_int(current_task() + TASK_STRUCT_EXIT_CODE));
		vacate(process);
		map_delete(MAP(FAMILY), &kernel_pid);
	}
	return 0;
}
