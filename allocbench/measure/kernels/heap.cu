// The in-kernel heap. It has a file to itself, because loading this makes the driver reserve it.
#include "kernel.h"

// Replaces each size with the address of a new block of that size, or with 0 if there is no room.
KERNEL malloc_each(u64* cells, u64 count) {
  for (u64 i = thread_index(); i < count; i += thread_count()) cells[i] = (u64)malloc(cells[i]);
}

KERNEL free_each(const u64* cells, u64 count) {
  for (u64 i = thread_index(); i < count; i += thread_count()) free((void*)cells[i]);
}
