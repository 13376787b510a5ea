// Many copies in one launch.
#include "kernel.h"

struct Move {
  u64* target;
  const u64* source;
  u64 nbytes;  // whole words
};

// A warp takes one move at a time, since most are a few hundred bytes.
KERNEL move_each(const Move* moves, u64 count) {
  u64 team = blockDim.x % 32 ? 1 : 32;
  for (u64 row = thread_index() / team; row < count; row += thread_count() / team) {
    Move move = moves[row];
    for (u64 i = threadIdx.x % team; i < move.nbytes / 8; i += team) move.target[i] = move.source[i];
  }
}
