// Functions of many shapes. Each case_* takes a small number that picks a path through it.
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <unistd.h>
#include <vector>

#define KEEP __attribute__((noipa))
#define CASE(name) extern "C" KEEP long case_##name(long n)

extern "C" {
volatile long work_done;
KEEP long exported_work(long n) { work_done = work_done + 1; return n + 1; }
}

static KEEP long work(long n) { work_done = work_done + 1; return n * 3; }
static KEEP __attribute__((cold)) long rare_work(long n) { work_done = work_done + 1; return -n; }
static KEEP long throw_if_odd(long n) { if (n & 1) throw std::runtime_error("odd"); return work(n); }
static KEEP void escape(void *) {}
long (*volatile pointer)(long) = work;
long (*pointers[])(long) = {work, exported_work};

CASE(empty) { return n; }
CASE(straight) { return work(n) + work(n + 1); }
CASE(early_return) { if (n < 2) return 0; return work(n) + 1; }
CASE(branches) { long r = work(n); if (n & 1) r += work(r); if (n & 2) r ^= work(r); return r + 1; }
CASE(loop) { long r = 0; for (long i = 0; i < n * 8; i++) r += work(i); return r; }
CASE(recursion) { return n < 2 ? work(n) : case_recursion(n / 2) * case_recursion(n / 3) + work(n); }
CASE(tail) { return work(n + 1); }
CASE(tail_or_return) { if (n & 1) return work(n); return work(n) + 2; }
CASE(tail_through_plt) { return exported_work(n + 1); }
CASE(tail_to_other_file) { work(n); return sysconf(_SC_PAGESIZE); }
CASE(tail_through_pointer) { return pointer(n); }
CASE(tail_through_table) { return pointers[n & 1](n); }

static KEEP long hop1(long n) { return work(n + 1); }
static KEEP long hop2(long n) { return hop1(n + 1); }
static KEEP long hop3(long n) { return hop2(n + 1); }
static KEEP long hop4(long n) { return hop3(n + 1); }
CASE(tail_four_deep) { return hop3(n); }
CASE(tail_five_deep) { return hop4(n); }

extern "C" long case_ping(long);
static KEEP long pong(long n) { return case_ping(n - 1); }
CASE(ping) { if (n > 0) return pong(n); return work(n) + 1; }

CASE(leaf_switch) {
    switch (n) {
    case 0: return work_done + 3;
    case 1: return work_done * 7;
    case 2: return work(n);
    case 3: return work_done ^ 5;
    case 4: return n;
    case 5: return pointer(n);
    default: return -1;
    }
}

CASE(framed_switch) {
    long r = work(n);
    switch (n) {
    case 0: r += work(1); break;
    case 1: r -= work(2); [[fallthrough]];
    case 2: r *= work(3); break;
    case 3: break;
    case 4: r ^= work(5); break;
    case 5: r |= work(6); break;
    }
    return r;
}

CASE(switch_and_free) {
    void *volatile held = n & 1 ? malloc(8) : nullptr;
    long r = work(n);
    switch (n) {
    case 0: r += work(1); break;
    case 1: r -= work(2); break;
    case 2: r *= work(3); break;
    case 3: break;
    case 4: r ^= work(5); break;
    case 5: r |= work(6); break;
    }
    r += work(r);
    if (void *p = held) free(p);
    return r;
}

CASE(cold_switch) {
    switch (n & 7) {
    case 0: return rare_work(1) + 1;
    case 1: return work_done * 7;
    case 2: return work_done - 9;
    case 3: return work_done ^ 5;
    case 4: return work_done | 6;
    case 5: return work_done + 2;
    case 6: return work_done & 12;
    case 7: return work_done << 2;
    }
    __builtin_unreachable();
}

CASE(computed_goto) {
    static void *const labels[] = {&&add, &&twice, &&done};
    long r = work(n);
    goto *labels[n % 3];
add: r += work(r); goto *labels[1 + (n & 1)];
twice: r *= work(r);
done: return r;
}

CASE(cold_path) { long r = work(n); if (n == 3) r += rare_work(r) * rare_work(n); return r + 1; }
CASE(cold_leaf) { if (n == 3) return rare_work(n) + 1; return n + work_done; }
CASE(aborts) { long r = work(n); if (n > 99) abort(); return r + 1; }
CASE(canary) { char text[64]; escape(text); return work(n) + 1; }
CASE(alloca) { escape(__builtin_alloca(n * 16 + 16)); return work(n) + 1; }
CASE(frees) { void *p = n & 1 ? malloc(8) : nullptr; escape(p); long r = work(n); if (p) free(p); return r; }
CASE(throws) { std::string text(n * 9, 'x'); escape(&text); return throw_if_odd(n) + 1; }
CASE(catches) { try { return throw_if_odd(n) + 1; } catch (const std::exception &) { return work(n) + 2; } }
CASE(retries) { for (;; n++) try { return throw_if_odd(n) + 1; } catch (...) { work(n); } }
CASE(containers) { std::vector<long> v(n); auto p = std::make_shared<long>(n); escape(&v); escape(&p); return work(n) + 1; }

struct Guard { KEEP ~Guard() { work(0); } };
CASE(guard) { Guard guard; return work(n) + 1; }
