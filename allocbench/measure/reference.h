// The fixed CPU task that brackets each timed batch.
//
// It keeps the load and integer units busy, so that what slows an allocator's bookkeeping (a lower
// clock, a busy sibling thread) slows it alike. It must not store: on Xeons, a loop that reads back
// its own stores can run at half speed for the life of a process while all else runs as usual.
// It calls no library, so no update can move it. A change to it changes every stored reference:
// raise its version.
#pragma once
#include <stdint.h>

#define REFERENCE_TASK_VERSION 2
#define KEEP_IN_REGISTER(value) asm volatile("" : "+r"(value))

__attribute__((noinline, aligned(64))) static void run_reference_task() {
  static uint64_t words[256];
  const uint64_t* table = words;
  uint64_t a = 1, b = 2, c = 3, d = 4;
  KEEP_IN_REGISTER(table);
  for (uint64_t i = 0; i < 30000; i++) {
    a += table[i & 255];
    b ^= table[(i + 7) & 255];
    c -= table[(i + 19) & 255];
    d += table[(i + 77) & 255];
    KEEP_IN_REGISTER(a);
    KEEP_IN_REGISTER(b);
    KEEP_IN_REGISTER(c);
    KEEP_IN_REGISTER(d);
  }
}
