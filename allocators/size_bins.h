// The sizes that `host-caching` rounds to.
#pragma once
#include <cstddef>

namespace allocators {
constexpr int SMALLEST_BITS = 9;  // 512 bytes
constexpr int STEP_BITS = 3;      // eight bins for each doubling, so at most an eighth is waste

inline size_t bin_of(size_t nbytes) {
  if (nbytes <= 1 << SMALLEST_BITS) return 0;
  int top = 63 - __builtin_clzll(nbytes - 1);
  return ((nbytes - 1) >> (top - STEP_BITS)) + (top - SMALLEST_BITS - 1) * (1 << STEP_BITS) + 1;
}

inline size_t size_of(size_t bin) {
  size_t steps = 1 << STEP_BITS;
  return (steps + bin % steps) << (SMALLEST_BITS - STEP_BITS + bin / steps);
}
}  // namespace allocators
