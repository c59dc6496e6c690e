/* Native frames that are hard to unwind. Built as a library for Python, and as a program. */
#include <alloca.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))
static volatile int sink;

/* Needs rbp to be unwound, and makes the system call itself, so that no callee saves rbp. */
__attribute__((optimize("no-omit-frame-pointer"))) FRAME void wait_forever(void) {
    volatile char padding[200] = {0};
    for (long call = 34; !padding[0]; call = 34) /* pause */
        __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
}

FRAME void wait_with_alloca(int size) {
    volatile char *padding = alloca(size);
    padding[0] = 0;
    for (long call = 34; !padding[0]; call = 34)
        __asm__ volatile("syscall" : "+a"(call) : : "rcx", "r11", "memory");
}

FRAME void call_back(void (*callback)(void)) {
    callback();
    sink++;
}

FRAME void spin_on_clock(void) {
    for (struct timespec now;;) clock_gettime(CLOCK_MONOTONIC, &now);
}

/* Like MKL's kernels: no unwind table, and rbp holds data. */
void spin_without_table(void);
__asm__(".text\n.globl spin_without_table\n.type spin_without_table, @function\n"
        "spin_without_table: sub $64, %rsp; mov %rbp, 8(%rsp); xor %ebp, %ebp\n"
        "1: inc %rbp; jmp 1b\n.size spin_without_table, .-spin_without_table\n");

FRAME static void on_signal(int number) {
    wait_forever();
    sink += number;
}

FRAME void run(const char *mode) {
    volatile char *dynamic = alloca(strlen(mode)); /* so that this frame needs the true rbp */
    dynamic[0] = 0;
    puts("ready");
    fflush(stdout);
    if (!strcmp(mode, "blocked")) wait_forever();
    if (!strcmp(mode, "alloca")) wait_with_alloca(sink + 64);
    if (!strcmp(mode, "clock")) spin_on_clock();
    if (!strcmp(mode, "assembly")) spin_without_table();
    if (!strcmp(mode, "signal")) signal(SIGUSR1, on_signal), raise(SIGUSR1);
    if (!strcmp(mode, "jit")) {
        void *page = mmap(0, 4096, PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        ((void (*)(void))memcpy(page, "\xeb\xfe", 2))(); /* a jump to itself */
    }
    sink++;
}

int main(int count, char **words) {
    run(words[count - 1]);
    return sink;
}
