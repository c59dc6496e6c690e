/* The programs behind uprobes. None of them writes to the target or waits for user space. */
#include "records.h"
#include "kernel.h"
#include "x86_64.h"
#include "process.h"
#include "python.h"
#include "readers.h"
#include "spans.h"

INLINE struct site *site_of(struct registers *regs, struct process **process)
{
	u64 place = link_cookie(regs) + regs->ip;
	u64 key = place & (1ULL << SLOT_SHIFT) - 1;

	*process = process_in(place >> SLOT_SHIFT);
	/* A vfork child shares the target's memory, and with it the target's probes. */
	if (!*process || (*process)->kernel_pid != current_ids() >> 32)
		return 0;
	return map_lookup(MAP(SITES), &key);
}

INLINE u64 trap_cost(struct site *site)
{
	return site->stepped ? CONTROL->step_ns : CONTROL->trap_ns;
}

INLINE u8 *used_flag(struct process *process, struct site *site)
{
	return &process->used[masked(site->function, MAX_FUNCTIONS - 1)];
}

INLINE void hold_for_library(struct process *process)
{
	struct member *member = current_member();
	u64 pages = kernel_word(kernel_word(current_task() + TASK_STRUCT_MM) + MM_STRUCT_EXEC_VM);

	if (!member || !CONTROL->holding || pages == process->code_pages)
		return;
	process->code_pages = pages;
	hold(member);
	announce(EVENT_LOAD, process->pid, process->kernel_pid, 0);
}

/* Returns the span that began here, if any. */
INLINE struct open_span *follow(struct process *process, struct registers *regs, struct site *site, u64 now)
{
	struct thread *thread = current_thread(process);
	struct open_span *open = 0;
	u64 sp = regs->sp;

	if (!thread)
		return 0;
	unwind(process, thread, site, sp, now);
	if (site->action != ACTION_NONE && site->action != ACTION_CATCH) {
		u64 label = read_arguments(thread, regs, site);

		if (site->action == ACTION_END) {
			end_interval(process, thread, site, now);
		} else if (has_room(thread, site, sp)) {
			open = push(process, thread, site, sp, label);
			open->span.start_ns = now;
			take_stack(process, thread, open);
		}
	}
	if (site->exit == EXIT_NONE || !condition_holds(regs, site->condition))
		return open;
	if (site->exit == EXIT_HANDLE)
		settle_handle(thread, site);
	else
		leave(process, thread, site, sp, now);
	return 0;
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
		*used_flag(process, site) = 1;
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
int on_scout(struct registers *regs)
{
	struct process *process;
	struct site *site = site_of(regs, &process);

	if (!site)
		return 0;
	u64 now = now_ns();
	u8 *used = used_flag(process, site);

	if (!*used) {
		*used = 1;
		disarm(process, &process->tiers[TIER_CALLS], now);
	}
	charge(process, &process->tiers[TIER_SCOUTS], trap_cost(site), now);
	return 0;
}

/* For calibration. */
int on_nothing(struct registers *regs)
{
	return 0;
}
