// A test double of the C API and pass hooks of TVM 0.20 and older, which cannot be installed.
#include <cstdint>
#include <cstring>
#include <string>

#define KEEP __attribute__((noipa))

namespace tvm {
struct IRModule {};
namespace transform {
struct Object { uint32_t type; int32_t references; void (*deleter)(Object*); };
struct StringObj : Object { const char* data; uint64_t size; };
struct PassInfoNode : Object { int level; StringObj* name; };
struct PassInfo { PassInfoNode* node; };
struct PassContext {
  bool InstrumentBeforePass(const IRModule&, const PassInfo&) const;
  void InstrumentAfterPass(const IRModule&, const PassInfo&) const;
};
static volatile int hooks;
KEEP bool PassContext::InstrumentBeforePass(const IRModule&, const PassInfo&) const {
  return hooks = hooks + 1;
}
KEEP void PassContext::InstrumentAfterPass(const IRModule&, const PassInfo&) const {
  hooks = hooks + 1;
}

static void run(const char* name) {
  StringObj text{{}, name, strlen(name)};
  PassInfoNode node{{}, 2, &text};
  PassContext().InstrumentBeforePass({}, {&node});
  PassContext().InstrumentAfterPass({}, {&node});
}
}  // namespace transform
}  // namespace tvm

static std::string only_function, last_error;

extern "C" {
KEEP void TVMAPISetLastError(const char* message) { last_error = message; }

KEEP int TVMFuncGetGlobal(const char* name, void** out) {
  *out = &(only_function = name);
  return 0;
}

KEEP int TVMFuncFree(void* function) {
  static_cast<std::string*>(function)->clear();
  return 0;
}

KEEP int TVMFuncCall(void* function) {
  if (*static_cast<std::string*>(function) == "relay.build") {
    tvm::transform::run("FoldConstant");
    return 0;
  }
  TVMAPISetLastError("  File \"/tvm/src/runtime/vm/vm.cc\", line 7\nTVMError: no such function");
  return -1;
}
}
