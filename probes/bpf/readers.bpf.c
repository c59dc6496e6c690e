/* The subprogram that `run_reader` calls for each step. */
#include "records.h"
#include "kernel.h"
#include "machine.h"
#include "process.h"
#include "python.h"
#include "readers.h"

long run_next_step(struct thread *thread)
{
	if (thread)
		run_step(thread, next_step(thread));
	return 0;
}
