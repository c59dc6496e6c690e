// Single-steps calls with the processor's trap flag, and prints the registers at each step.
// Usage: stepper LIBRARY|- END ADDRESS...   With "-" the functions are in this program.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <link.h>
#include <ucontext.h>
#include <unwind.h>

struct Step { unsigned long address, stack, flags, arguments, work; };
static Step steps[1 << 16];
static unsigned long count, base, end;
static volatile long *work_counter;
static volatile bool stepping;

// The unwinder's search would be most of all steps, and runs none of the functions. So it is not
// stepped, up to the call with which it says where to go on.
static const greg_t begin_unwinding = (greg_t)dlsym(RTLD_NEXT, "_Unwind_RaiseException");
static const greg_t resume_unwinding = (greg_t)dlsym(RTLD_NEXT, "_Unwind_Resume");

extern "C" void _Unwind_SetIP(_Unwind_Context *context, _Unwind_Ptr address) {
    static auto real = reinterpret_cast<decltype(&_Unwind_SetIP)>(dlsym(RTLD_NEXT, __func__));
    real(context, address);
    if (stepping) raise(SIGTRAP);
}

static void on_trap(int, siginfo_t *, void *context) {
    greg_t *r = static_cast<ucontext_t *>(context)->uc_mcontext.gregs;
    const greg_t trap_flag = 0x100;
    bool unwinds = r[REG_RIP] == begin_unwinding || r[REG_RIP] == resume_unwinding;
    r[REG_EFL] = stepping && !unwinds ? r[REG_EFL] | trap_flag : r[REG_EFL] & ~trap_flag;
    unsigned long address = r[REG_RIP] - base, arguments = 0;
    if (address >= end) return;
    if (count == sizeof steps / sizeof *steps) abort();
    const int argument_registers[] = {REG_RDI, REG_RSI, REG_RDX, REG_RCX, REG_R8, REG_R9};
    for (int number : argument_registers) arguments = arguments * 1000003 + r[number];
    steps[count++] = {address, (unsigned long)r[REG_RSP], (unsigned long)r[REG_EFL], arguments,
                      (unsigned long)*work_counter};
}

static bool throws(long (*function)(long), long n) {
    try { function(n); } catch (...) { return true; }
    return false;
}

int main(int argc, char **argv) {
    void *library = dlopen(argv[1][0] == '-' ? nullptr : argv[1], RTLD_NOW);
    link_map *map;
    if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map)) return 1;
    base = map->l_addr;
    end = strtoul(argv[2], nullptr, 10);
    work_counter = static_cast<volatile long *>(dlsym(library, "work_done"));
    struct sigaction action = {};
    action.sa_sigaction = on_trap;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    for (int i = 3; i < argc; i++) {
        auto function = reinterpret_cast<long (*)(long)>(base + strtoul(argv[i], nullptr, 10));
        for (long n = 0; n < 6; n++) {
            // The first, unstepped call also gets lazy set-up out of the way.
            bool threw = throws(function, n);
            count = 0;
            stepping = true;
            raise(SIGTRAP);
            throws(function, n);
            stepping = false;
            printf("%s %d %ld", argv[i], threw, *work_counter);
            for (Step *s = steps; s < steps + count; s++)
                printf(" %lu,%lu,%lu,%lu,%lu", s->address, s->stack, s->flags, s->arguments, s->work);
            puts("");
        }
    }
}
