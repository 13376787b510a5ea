// What the driver and the kernels, compiled as host code, know of each other.
#pragma once

namespace standin {
using u64 = unsigned long long;

struct Kernel {
  void (*run)(const u64* arguments);
  unsigned argument_count;
  unsigned alignment[32];  // of what each argument points to; 0 if it is no pointer
};

bool register_kernel(const char* name, Kernel kernel);
u64 clock_ns();
void* heap_allocate(u64 nbytes);
void heap_free(void* pointer);
}  // namespace standin
