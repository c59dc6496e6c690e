/* Samples page faults with their Python stacks, to tell which lines make a process grow. */
#include "records.h"
#include "kernel.h"
#include "machine.h"
#include "process.h"
#include "python.h"

#define PAGE_SHIFT 12

/* struct bpf_perf_event_data */
struct fault_context {
	struct registers registers;
	u64 period;
	u64 address;
};

/* The sample is a fixed set of pages, so a page that was given back shows when it is touched again. */
int on_fault(struct fault_context *context)
{
	u64 began = now_ns(), address = context->address >> PAGE_SHIFT << PAGE_SHIFT;
	struct process *process = current_process();

	if (!process || CONTROL->stopped)
		return 0;
	struct allowance *tier = &process->tiers[TIER_FAULTS];
	u64 ended = began;

	if (is_armed(tier) && !(address % FAULT_SAMPLE_BYTES)) {
		u64 stack = stack_from(process, innermost_frame(process));
		struct memory_event event = {
			.time_ns = began,
			.address = address,
			.stack = stack,
			.pid = process->pid,
			.tid = visible_id(current_task()),
			.stretch = tier->epoch << 32 | (u32)process->faults_lost,
		};

		if (send(MAP(MEMORY), &event, sizeof(event)))
			ADD(process->faults_lost, 1);
		ended = now_ns();
	}
	/* Getting here takes no trap of its own, and was measured at a third of one. */
	charge(process, tier, CONTROL->trap_ns / 3 + ended - began, ended);
	return 0;
}
