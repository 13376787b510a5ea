// RMM's pool behind the `Entry` of native.pxd. rmm_cpp.py compiles this on the host that runs it.
// The pool's calls are templates, so they get this file's log level, and not the wheel's.
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "pluggable.h"

using Pool = rmm::mr::pool_memory_resource;
constexpr size_t ALIGNMENT = 256;

struct Entry {
  Pool* pool;
  int (*allocate)(Pool*, size_t, cudaStream_t, void**);
  int (*free)(Pool*, void*, size_t, cudaStream_t);
};

static int allocate(Pool* pool, size_t nbytes, cudaStream_t stream, void** pointer) {
  return guarded([&] { *pointer = pool->allocate(cuda::stream_ref{stream}, nbytes, ALIGNMENT); });
}

static int deallocate(Pool* pool, void* pointer, size_t nbytes, cudaStream_t stream) {
  return guarded([&] { pool->deallocate(cuda::stream_ref{stream}, pointer, nbytes, ALIGNMENT); });
}

// Makes a pool on the current device. With `max_bytes` of 0 it may grow without a limit.
extern "C" int pool_create(Entry* entry, size_t initial_bytes, size_t max_bytes) {
  return guarded([&] {
    auto most = max_bytes ? std::optional(max_bytes) : std::nullopt;
    *entry = {new Pool(rmm::mr::cuda_memory_resource{}, initial_bytes, most), allocate, deallocate};
  });
}

extern "C" void pool_destroy(Entry* entry) { delete entry->pool; }
extern "C" const char* pool_error() { return last_thrown(); }
