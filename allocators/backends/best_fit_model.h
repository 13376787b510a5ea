// Runs best_fit.h with no GPU, over a driver that only counts bytes.
#pragma once
#include <cstring>

#include "best_fit.h"

namespace allocators::best_fit::model {
constexpr u64 BASE = 1ull << 47, UNLIMITED = 1ull << 42;
inline thread_local u64 capacity, used;

inline int succeed() { return SUCCESS; }
inline int memory_info(u64* free, u64* total) {
  return *free = capacity - used, *total = capacity, 0;
}
inline int attribute(int* value, int, int) { return *value = 1, SUCCESS; }
inline int current_context(void** context) { return *context = &used, SUCCESS; }
inline int granularity(u64* nbytes, const Properties*, int) { return *nbytes = PAGE, SUCCESS; }
inline int reserve(u64* start, u64, u64, u64, u64) { return *start = BASE, SUCCESS; }
inline int unmap(u64, u64 nbytes) { return used -= nbytes, SUCCESS; }

inline int create(u64* handle, u64 nbytes, const Properties*, u64) {
  if (nbytes > capacity - used) return OUT_OF_MEMORY;
  return *handle = used += nbytes, SUCCESS;
}

inline void* lookup(const char* name) {
  const std::pair<const char*, void*> calls[] = {
      {"cuMemGetInfo_v2", (void*)memory_info},
      {"cuDeviceGetAttribute", (void*)attribute},
      {"cuCtxGetCurrent", (void*)current_context},
      {"cuMemGetAllocationGranularity", (void*)granularity},
      {"cuMemAddressReserve", (void*)reserve},
      {"cuMemUnmap", (void*)unmap},
      {"cuMemCreate", (void*)create},
  };
  for (auto [known, address] : calls)
    if (!std::strcmp(name, known)) return address;
  return (void*)succeed;
}

// `_best_fit.place` describes the arguments. `offsets` starts as all -1.
inline void place(const std::int64_t* sizes, const std::uint32_t* blocks, const std::uint8_t* frees,
                  size_t events, u64 chunk_bytes, u64 capacity_bytes, long long* offsets,
                  long long* held) {
  constexpr std::uint8_t TRIM = 2;
  capacity = capacity_bytes ? std::max(capacity_bytes, PAGE) : UNLIMITED, used = 0;
  BestFit pool({chunk_bytes, Backing::MAPPED, lookup});
  for (size_t event = 0; event < events; event++) {
    std::uint32_t block = blocks[event];
    void* pointer;
    if (frees[event] == TRIM)
      pool.trim();
    else if (frees[event] && offsets[block] >= 0)
      pool.free(reinterpret_cast<void*>(BASE + offsets[block]), nullptr);
    else if (!frees[event] && !pool.allocate_status(sizes[block], nullptr, &pointer))
      offsets[block] = pointer ? reinterpret_cast<u64>(pointer) - BASE : -1;
    held[event] = pool.held_bytes();
  }
}
}  // namespace allocators::best_fit::model
