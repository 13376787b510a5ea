// The real driver, as the library in front of it calls it.
//
// Another library's constructor may call in before ours has run, and another thread after our
// destructors. So all state here is made on first use, and never destroyed.
#pragma once
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <string>

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace front {
using u64 = std::uint64_t;

// The values of CUresult that are given or looked for.
enum Result {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NOT_SUPPORTED = 801,
  UNKNOWN = 999,
};
constexpr u64 PER_THREAD_STREAM = 2;

// The C library's own dlsym.
void* real_dlsym(void* library, const char* name);

// A function of the driver that the program has loaded, or null. It never loads one.
void* in_driver(const char* name);

// The program has asked for a function that we stand in front of.
inline std::atomic<bool> uses_driver{false};
// It has also got one in a version that we don't know, so some calls pass us by.
inline std::atomic<bool> has_unknown_calls{false};

template <class... Arguments>
int call(std::atomic<void*>& known, const char* name, Arguments... arguments) {
  void* address = known.load(std::memory_order_acquire);
  if (!address) known.store(address = in_driver(name), std::memory_order_release);
  return address ? reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) : NOT_SUPPORTED;
}

// A callable for a function of the real driver. Give each argument the parameter's own width.
#define DRIVER(name)                                \
  [](auto... arguments) {                           \
    static std::atomic<void*> known{nullptr};       \
    return front::call(known, #name, arguments...); \
  }

struct Wrapper {
  const char* name;
  void* address;
};

// Defines a function that takes the place of the driver's. The linker gathers their table.
#define WRAPPER(name, ...)                                                       \
  EXPORTED int name(__VA_ARGS__);                                                \
  __attribute__((section("wrappers"), used)) static front::Wrapper name##_entry{ \
      #name, reinterpret_cast<void*>(name)};                                     \
  int name(__VA_ARGS__)

inline void say(const std::string& text) {
  dprintf(STDERR_FILENO, "allocbench (process %d): %s\n", getpid(), text.c_str());
}

#define SAY_ONCE(text)                          \
  do {                                          \
    static std::atomic<bool> said{false};       \
    if (!said.exchange(true)) front::say(text); \
  } while (false)

inline int current_device() {
  int device = 0;
  DRIVER(cuCtxGetDevice)(&device);
  return device;
}

inline void* current_context() {
  void* context = nullptr;
  DRIVER(cuCtxGetCurrent)(&context);
  return context;
}

inline bool is_capturing(u64 stream) {
  int status = 0;
  return DRIVER(cuStreamIsCapturing)(stream, &status), status;
}

// Makes a context current for a scope.
class InContext {
 public:
  explicit InContext(void* context)
      : pushed_(context != current_context() && !DRIVER(cuCtxPushCurrent_v2)(context)) {}
  InContext(const InContext&) = delete;
  ~InContext() {
    void* popped;
    if (pushed_) DRIVER(cuCtxPopCurrent_v2)(&popped);
  }

 private:
  bool pushed_;
};
}  // namespace front
