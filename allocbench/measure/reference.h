// The fixed CPU task that brackets each timed batch.
//
// It is a toy allocator, so that whatever slows an allocator's bookkeeping (a lower clock, a busy
// sibling thread) slows it alike. It calls no library, so no update can move it. A change to it
// changes every stored reference: raise REFERENCE_VERSION in timing.py.
#pragma once
#include <stddef.h>

namespace reference_task {

struct Chunk {
  Chunk* next;
  size_t size_class, key, owner;
};

struct Heap {
  Chunk* free[16];
  unsigned counts[16];
  Chunk chunks[16 * 8];
};

__attribute__((noinline)) static Chunk* take(Heap* heap, size_t nbytes) {
  size_t size_class = ((nbytes + 15) >> 4) & 15;
  Chunk* chunk = heap->free[size_class];
  if (!chunk || !heap->counts[size_class]) return nullptr;
  heap->free[size_class] = chunk->next;
  heap->counts[size_class]--;
  chunk->key = 0;
  chunk->owner = nbytes;
  return chunk;
}

__attribute__((noinline)) static void give(Heap* heap, Chunk* chunk) {
  if (!chunk || chunk->key == (size_t)heap || heap->counts[chunk->size_class] >= 8) return;
  chunk->key = (size_t)heap;
  chunk->next = heap->free[chunk->size_class];
  heap->free[chunk->size_class] = chunk;
  heap->counts[chunk->size_class]++;
}

}  // namespace reference_task

static inline void run_reference_task() {
  using namespace reference_task;
  Heap heap = {};
  for (size_t i = 0; i < 16 * 8; i++) {
    heap.chunks[i].size_class = i % 16;
    give(&heap, &heap.chunks[i]);
  }
  Chunk* (*volatile taker)(Heap*, size_t) = take;
  void (*volatile giver)(Heap*, Chunk*) = give;
  Chunk* live[4] = {};
  for (size_t i = 0; i < 5000; i++) {
    giver(&heap, live[i % 4]);
    live[i % 4] = taker(&heap, i * 48);
  }
}
