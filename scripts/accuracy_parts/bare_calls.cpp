// The plainest C loop over a list of allocations and frees. A worker loads it as a library, because
// RMM's C functions serve whichever pool that process has made current.
#include "bare.h"

struct Call {
  size_t block, nbytes, frees;
};

// The first arguments of each function below, which returns the seconds that one pass took.
#define PASS const Call *calls, size_t count, void **pointers, void *stream

template <class Allocate, class Free, class Finish>
static double play(PASS, Allocate allocate, Free free, Finish finish) {
  double start = now();
  for (const Call* each = calls; each < calls + count; each++) {
    if (each->frees)
      free(pointers[each->block], each->nbytes);
    else
      allocate(&pointers[each->block], each->nbytes);
  }
  finish(stream);
  return now() - start;
}

extern "C" double play_malloc(PASS) {
  Driver allocate("cuMemAlloc_v2"), free("cuMemFree_v2");
  return play(
      calls, count, pointers, stream, allocate, [&](void* pointer, size_t) { free(pointer); },
      Driver("cuStreamSynchronize"));
}

extern "C" double play_pool(PASS, void* pool) {
  Driver allocate("cuMemAllocFromPoolAsync"), free("cuMemFreeAsync");
  return play(
      calls, count, pointers, stream,
      [&](void** pointer, size_t nbytes) { allocate(pointer, nbytes, pool, stream); },
      [&](void* pointer, size_t) { free(pointer, stream); }, Driver("cuStreamSynchronize"));
}

// RMM throws when it fails, which ends the process with its message.
extern "C" double play_rmm(PASS, const char* library) {
  auto allocate = (void* (*)(size_t, int, void*))symbol(library, "allocate");
  auto free = (void (*)(void*, size_t, int, void*))symbol(library, "deallocate");
  return play(
      calls, count, pointers, stream,
      [&](void** pointer, size_t nbytes) { *pointer = allocate(nbytes, 0, stream); },
      [&](void* pointer, size_t nbytes) { free(pointer, nbytes, 0, stream); },
      Driver("cuStreamSynchronize"));
}

// Calls a function that does nothing, or one that reads the clock.
extern "C" double play_nothing(PASS, size_t with_clock) {
  using Function = void (*)();
  volatile Function function = with_clock ? Function([] { now(); }) : Function([] {});
  auto either = [&](auto, size_t) { function(); };
  return play(calls, count, pointers, stream, either, either, [](void*) {});
}
