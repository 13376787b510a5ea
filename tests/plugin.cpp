// A pluggable allocator over the driver that the process has loaded.
#include <dlfcn.h>
#include <unistd.h>

#include <cstddef>
#include <stdexcept>

template <class Function>
static Function* driver(const char* name) {
  return (Function*)dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), name);
}

extern "C" void* allocate(size_t nbytes, int, void*) {
  void* pointer = nullptr;
  driver<int(void**, size_t)>("cuMemAlloc_v2")(&pointer, nbytes);
  return pointer;
}

extern "C" void deallocate(void* pointer, size_t, int, void* stream) {
  driver<int(void*)>("cuStreamSynchronize")(stream);
  driver<int(void*)>("cuMemFree_v2")(pointer);
}

extern "C" void* throwing(size_t, int, void*) { throw std::runtime_error("the pool is cursed"); }

extern "C" void* slow(size_t nbytes, int device, void* stream) {
  usleep(2000);
  return allocate(nbytes, device, stream);
}
