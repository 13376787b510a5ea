// Pluggable allocators that keep freed blocks: one sound, and three that are each wrong in one way.
#include <map>
#include <mutex>
#include <vector>

#include "plugin.cpp"

static std::mutex guard;
static std::map<std::pair<size_t, void*>, std::vector<void*>> kept;

// Sound as long as a block is freed on its allocating stream, after the work that uses it.
extern "C" void* take(size_t nbytes, int device, void* stream) {
  std::lock_guard<std::mutex> lock(guard);
  auto& blocks = kept[{nbytes, stream}];
  if (blocks.empty()) return allocate(nbytes, device, stream);
  void* pointer = blocks.back();
  blocks.pop_back();
  return pointer;
}

extern "C" void keep(void* pointer, size_t nbytes, int, void* stream) {
  std::lock_guard<std::mutex> lock(guard);
  kept[{nbytes, stream}].push_back(pointer);
}

// Gives a block to any stream at once.
extern "C" void* hasty_take(size_t nbytes, int device, void*) { return take(nbytes, device, 0); }
extern "C" void hasty_keep(void* pointer, size_t nbytes, int, void*) { keep(pointer, nbytes, 0, 0); }

// Starts a block every 512 bytes, whatever its size.
extern "C" void* overlapping_take(size_t, int device, void* stream) {
  std::lock_guard<std::mutex> lock(guard);
  static char* base = (char*)allocate(64 << 20, device, stream);
  static size_t count;
  return base + count++ % 4096 * 512;
}
extern "C" void overlapping_keep(void*, size_t, int, void*) {}

// Sound, but for its fifth and sixth blocks, which are one.
static void* shared;
extern "C" void* once_take(size_t nbytes, int device, void* stream) {
  static size_t count;
  if (++count != 5 && count != 6) return take(nbytes, device, stream);
  return shared = shared ? shared : allocate(nbytes, device, stream);
}
extern "C" void once_keep(void* pointer, size_t nbytes, int device, void* stream) {
  if (pointer != shared) keep(pointer, nbytes, device, stream);
}
