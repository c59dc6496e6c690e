#include <cstdlib>
#include <string>

#define KEEP __attribute__((noipa))

namespace demo {
KEEP int work(int n) { if (n == 42) abort(); return n + 1; }
KEEP int work(double n) { return n * 2; }
KEEP int worker() { return 3; }
KEEP std::string label() { return "label"; }
template <class T> KEEP T twice(T n) { return n + n; }
template long twice<long>(long);
struct Row { int operator[](int); };
int Row::operator[](int n) { return n; }
}

extern "C" {
int plain_data = 7;
KEEP int plain(int n) { return n - 1; }
int plain_alias(int) __attribute__((alias("plain")));
static int (*choose())(int) { return plain; }
int plain_chosen(int) __attribute__((ifunc("choose")));
static KEEP __attribute__((used)) int twin() { return 1; }
}
