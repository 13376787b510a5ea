// Kernels that any suite may launch.
#include "kernel.h"

KERNEL fill(u64* words, u64 nbytes, u64 first) {
  fill_span({words, nbytes, first}, thread_index(), thread_count());
}

// Adds the number of words that differ from the pattern to `*wrong`.
KERNEL check(u64* words, u64 nbytes, u64 first, u64* wrong) {
  u64 found = check_span({words, nbytes, first}, thread_index(), thread_count());
  if (found) atomicAdd(wrong, found);
}

KERNEL fill_spans(const Span* spans, u64 count) {
  for (u64 i = blockIdx.x; i < count; i += gridDim.x) fill_span(spans[i], threadIdx.x, blockDim.x);
}

KERNEL check_spans(const Span* spans, u64 count, u64* wrong) {
  u64 found = 0;
  for (u64 i = blockIdx.x; i < count; i += gridDim.x)
    found += check_span(spans[i], threadIdx.x, blockDim.x);
  if (found) atomicAdd(wrong, found);
}

// Turns the pattern that starts at `from` into the one that starts at `to`. A wrong input word
// gives a wrong output word.
KERNEL transform(u64* out, const u64* in, u64 count, u64 from, u64 to) {
  for (u64 i = thread_index(); i < count; i += thread_count())
    out[i] = in[i] ^ pattern(from + i) ^ pattern(to + i);
}

__device__ inline u64 now_ns() {
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Stands for a request's or a step's computation.
KERNEL spin(u64 nanoseconds) {
  u64 start = now_ns();
  while (now_ns() - start < nanoseconds) {
  }
}

// Stands for work that lasts while the host keeps that word of the pattern in `*word`.
KERNEL hold(u64* word, u64 index, u64 most_nanoseconds) {
  u64 start = now_ns();
  while (thread_index() == 0 && *(volatile u64*)word == pattern(index))
    if (now_ns() - start > most_nanoseconds) return;
}
