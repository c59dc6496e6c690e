// Each call here states the span that it should give, as a line: kind, name and attributes in JSON.
#pragma once
#include <dlfcn.h>

#include <string>

static std::string expected;

static void expect(const char *kind, const char *name, const std::string &attrs) {
    expected += std::string("[\"") + kind + "\", \"" + name + "\", {" + attrs + "}]\n";
}

// NVIDIA's headers turn a function's name into that of its _v2, _ptsz or _ptds form.
#define TEXT(...) #__VA_ARGS__
#define NAME(function) TEXT(function)
#define ATTRS(...) TEXT(__VA_ARGS__)

#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define DEFAULT_STREAM 2
#else
#define DEFAULT_STREAM 0
#endif
#define STREAM 87960930222080
#define ON_STREAM "stream": STREAM
#define SHAPES "grid": [70000, 2, 3], "block": [4, 5, 6], "shared_bytes": 77
#define WAY(direction) "direction": #direction
#define BLOCKING(direction, size) ATTRS(WAY(direction), "bytes": size, "blocking": true)
#define ASYNC(direction, size) ATTRS(WAY(direction), "bytes": size, "blocking": false, ON_STREAM)
#define SIZED(size) ATTRS("bytes": size)
#define PINNED(size) ATTRS("bytes": size, "pinned": true)
#define FREES ATTRS("frees": true)

// For a function that is looked up at run time. One that this version lacks is left out.
#define LOOKED_UP(library, kind, name, attrs, function, ...)                 \
    if (auto found = (decltype(&function))dlsym(library, NAME(function))) { \
        expect(kind, name, attrs);                                          \
        found(__VA_ARGS__);                                                 \
    }

static const char *take_expected() {
    static std::string taken;
    taken.clear();
    taken.swap(expected);
    return taken.c_str();
}
