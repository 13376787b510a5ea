// As much of libtorch as the library in front of the driver meets. It is built twice.
#include <cstdint>
#include <cstdio>

namespace c10 {
struct Device {
  std::int8_t type, index;
};
void reportMemoryUsageToProfiler(void*, std::int64_t, size_t, size_t, Device);
}  // namespace c10

#ifdef PROFILER
void c10::reportMemoryUsageToProfiler(void*, std::int64_t change, size_t, size_t, Device) {
  std::printf("%d\n", int(change)), std::fflush(stdout);
}
#else
extern "C" void report(int address, int change, int type) {
  c10::reportMemoryUsageToProfiler((char*)8 + address, change, 0, 0, {std::int8_t(type), 0});
}
#endif
