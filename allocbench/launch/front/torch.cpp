// Logs PyTorch's blocks as they come and go, through the call that tells its profiler of each.
//
// PyTorch's own history is finer, as this has rounded sizes and no streams. But only Python can
// save that, and a long one only now and then. This also sees libtorch in C++, up to the last call.
#include <dlfcn.h>

#include "log.h"

namespace c10 {
struct Device {
  std::int8_t type, index;
};

__attribute__((visibility("default"))) void reportMemoryUsageToProfiler(
    void* block, std::int64_t change, size_t allocated, size_t reserved, Device device) {
  using namespace front;
  constexpr int CUDA = 1;
  if (Log* log = device.type == CUDA ? Log::of_tensors() : nullptr) {
    u64 now = now_ns();
    log->add({PLAIN, change > 0 ? ALLOCATE : FREE, std::uint16_t(device.index), u64(block),
              u64(change), 0, now, now});
  }

  static std::atomic<void*> known{nullptr};
  void* real = known.load();
  if (!real) {  // Python keeps its libraries out of the global scope
    void* library = dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD);
    const char* name = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
    known = real = real_dlsym(library ? library : RTLD_NEXT, name);
  }
  if (real)
    reinterpret_cast<decltype(&reportMemoryUsageToProfiler)>(real)(block, change, allocated,
                                                                   reserved, device);
}
}  // namespace c10
