// Counts bytes against its maximum. A block's address is its stream plus the bytes before it.
#pragma once
#include <optional>
#include <stdexcept>

namespace rmm::mr {
class pool_memory_resource {
  size_t most_, used_ = 0;

 public:
  pool_memory_resource(cuda_memory_resource, size_t initial, std::optional<size_t> most)
      : most_(most.value_or(1 << 30)) {
    if (initial > most_) throw std::bad_alloc();
  }
  void* allocate(cuda::stream_ref stream, size_t nbytes, size_t) {
    if (!stream.handle) throw std::runtime_error("no such stream");
    if (used_ + nbytes > most_) throw std::bad_alloc();
    return (char*)stream.handle + (used_ += nbytes) - nbytes;
  }
  void deallocate(cuda::stream_ref, void*, size_t nbytes, size_t) { used_ -= nbytes; }
};
}  // namespace rmm::mr
