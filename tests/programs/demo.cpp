// A small library to trace through --probe, called with ctypes so that any Python can use it.
#include <pthread.h>
#include <unistd.h>

#include <csetjmp>
#include <stdexcept>

#define KEEP __attribute__((noipa))

namespace demo {
volatile long sink;

KEEP long leaf(long value) {
  sink = sink + value;
  return sink;
}

KEEP long branch(long value) { return leaf(value) + leaf(value + 1); }

// Like an operator, it begins with a push and ends in a test: both are cheap to probe.
KEEP long framed(long value) {
  volatile long guard = value;
  asm volatile("" ::: "rbx");
  if (guard < 0) __builtin_trap();
  return value;
}

KEEP long forward(long value) { return leaf(value + 1); }  // a tail call

KEEP long fail(long value) {
  if (value) throw std::runtime_error("as asked");
  return 0;
}

KEEP long relay(long value) { return fail(value) + 1; }

KEEP long descend(long depth) {
  if (!depth) return 0;
  long below = descend(depth - 1);
  sink = below;
  return below + 1;
}

KEEP long pause_for(long microseconds) { return usleep(microseconds) + 1; }

KEEP long block(long descriptor) {
  char byte = '!';
  return write(descriptor, &byte, 1) + pause();
}

KEEP long call_back(long (*callback)()) { return callback() + 1; }

thread_local std::jmp_buf landing;
KEEP long escape(long value) {
  if (value) std::longjmp(landing, 1);
  return 0;
}
}  // namespace demo

extern "C" {
long leaf(long value) { return demo::leaf(value) + 1; }
long branch(long value) { return demo::branch(value) + 1; }
long forward(long value) { return demo::forward(value) + 1; }
long descend(long depth) { return demo::descend(depth) + 1; }
long pause_for(long microseconds) { return demo::pause_for(microseconds) + 1; }
long block(long descriptor) { return demo::block(descriptor) + 1; }
long call_back(long (*callback)()) { return demo::call_back(callback) + 1; }

long many(long count) {
  for (long i = 0; i < count; i++) demo::leaf(i);
  return count;
}

long many_framed(long count) {
  for (long i = 0; i < count; i++) demo::framed(i);
  return count;
}

long caught(long value) {
  try {
    return demo::relay(value);
  } catch (const std::runtime_error &) {
    return -1;
  }
}

long jump(long value) { return setjmp(demo::landing) ? -1 : demo::escape(value) + 1; }

long on_native_thread(long value) {
  pthread_t thread;
  auto body = [](void *value) { return (void *)(demo::leaf((long)value) + 1); };
  pthread_create(&thread, nullptr, body, (void *)value);
  return pthread_join(thread, nullptr);
}
}
