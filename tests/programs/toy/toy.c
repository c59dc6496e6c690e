// A toy framework, with one of each thing that the words in tracer/spec.py are for.
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#define KEEP __attribute__((noipa))
static volatile long sink;

struct function {
  void (*code)(void);
  const char *name, *name_end;
};
static struct function functions[4];

KEEP void toy_driver(long size) { sink += size; }
KEEP void toy_runtime(long size) { toy_driver(size), sink++; }

KEEP void toy_body(void) { toy_driver(1), sink++; }

KEEP long toy_define(struct function **handle, long slot, const char *name) {
  char *copy = strdup(name);
  functions[slot] = (struct function){toy_body, copy, copy + strlen(copy) - 1};
  *handle = &functions[slot];
  return slot;
}

KEEP void toy_by_handle(struct function *handle) { sink++; }
KEEP void toy_by_index(long slot, struct function *table) { sink++; }
KEEP void toy_jump(struct function *handle) { handle->code(); }
struct function *toy_table(void) { return functions; }

// Two queues, one after the other.
KEEP void toy_push(long task) { sink++; }
void toy_run(long task);
static void *work(void *task) { return toy_run((long)task), NULL; }

KEEP void toy_submit(long task) {
  pthread_t worker;
  toy_push(task);
  pthread_create(&worker, NULL, work, (void *)task);
  pthread_join(worker, NULL);
}

KEEP void toy_run(long task) {
  if (task > 1) toy_submit(task - 1);
  else toy_driver(7);
  sink++;
}

#define OWN_PAGE __attribute__((aligned(4096)))
static const char constant[4096] OWN_PAGE = "a constant";
static char variable[4096] OWN_PAGE = "a variable";

KEEP void toy_say(const char *text) { sink++; }

void toy_say_what_is_paged_out(void) {
  madvise((void *)constant, sizeof(constant), MADV_DONTNEED);
  toy_say(constant);
  madvise(variable, sizeof(variable), MADV_DONTNEED);
  toy_say(variable);
  toy_say((const char *)-1);
}
