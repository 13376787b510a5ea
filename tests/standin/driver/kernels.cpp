// Modules, launches and the in-kernel heap.
#include <thread>

#include "state.h"

namespace standin {
struct Module { Device* device; std::map<string, u64> functions; };
struct Function { Device* device; string name; Kernel kernel; };
struct Heap {
  u64 start, nbytes;
  bool used;
  Ranges idle;
  std::map<u64, u64> sizes;
};
static auto& modules = forever<Handles<Module>>();
static auto& functions = forever<Handles<Function>>();
static Heap* const heaps = new Heap[8]();
static thread_local Device* running_on;

static std::map<string, Kernel>& kernels() {
  static auto& table = forever<std::map<string, Kernel>>();
  return table;
}

bool register_kernel(const char* name, Kernel kernel) {
  return kernels().emplace(name, kernel).second;
}

API(cuModuleLoadData, CONTEXT, u64* out, const void* image) {
  require(image);
  *out = modules.add(make_shared<Module>(Module{&current()}), &current());
}

API(cuModuleUnload, CONTEXT, u64 handle) {
  auto module = modules.remove(handle);
  for (auto& [name, function] : module->functions) functions.remove(function);
}

API(cuModuleGetFunction, CONTEXT, u64* out, u64 handle, const char* name) {
  auto module = modules.at(handle);
  require(kernels().count(name), NOT_FOUND);
  Function function{module->device, name, kernels()[name]};
  u64& known = module->functions[name];
  *out = known = known ? known : functions.add(make_shared<Function>(function), module->device);
}

bool accessible(const Block& block, Device& device) {
  switch (block.kind) {
    case DEVICE: return block.device == &device || device.peers & block.device->bit();
    case POOLED: return pool_access(*block.pool) & device.bit();
    case HEAP: return block.device == &device;
    case MANAGED: return true;
    default: return block.access & device.bit();
  }
}

// Only the arguments are checked: not how far a kernel reads, nor pointers that it finds in memory.
static void run(const Function& function, const std::vector<u64>& arguments) {
  Device& device = *function.device;
  for (size_t i = 0; i < arguments.size() && !device.error; i++) {
    u64 address = arguments[i], alignment = function.kernel.alignment[i];
    if (!alignment || !address) continue;
    auto block = block_at(live, address);
    auto refuse = [&](Result error, const char* why) {
      fault(device, error, function.name + "'s argument " + std::to_string(i) + why, address);
    };
    if (!block) refuse(ILLEGAL_ADDRESS, " is pageable, freed or not allocated yet");
    else if (!accessible(*block, device)) refuse(ILLEGAL_ADDRESS, " is closed to this device");
    else if (address % alignment) refuse(MISALIGNED_ADDRESS, " is misaligned");
    else if (block->kind == MANAGED && !block->touched)
      block->touched = true, block->device->used += block->nbytes;
  }
  if (device.error) return;
  running_on = &device;
  Unlocked unlocked;
  // A GPU's long kernel takes none of the CPU, and every run's probes launch some.
  if (function.name == "spin" && arguments[0] >= 10'000'000)
    return std::this_thread::sleep_for(std::chrono::nanoseconds(arguments[0]));
  function.kernel.run(arguments.data());
}

API(cuLaunchKernel, CONTEXT, u64 handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
    unsigned block_x, unsigned block_y, unsigned block_z, unsigned, u64 stream, void** parameters,
    void** extra) {
  auto function = functions.at(handle);
  require(function->device == stream_at(stream)->device, INVALID_HANDLE);
  require(function->device == &current(), INVALID_HANDLE);
  u64 threads = (u64)block_x * block_y * block_z;
  require(grid_x && grid_x <= INT32_MAX && grid_y && grid_z && threads && threads <= 1024);
  std::vector<u64> arguments(function->kernel.argument_count);
  require(!extra && (parameters || arguments.empty()));
  for (size_t i = 0; i < arguments.size(); i++) memcpy(&arguments[i], parameters[i], 8);
  enqueue(stream_at(stream), [function, arguments] { run(*function, arguments); });
}

void release_heap(Device& device) {
  Heap& heap = heaps[device.ordinal];
  if (heap.start) live.erase(heap.start), return_memory(device, heap.start, heap.nbytes);
  heap = {};
}

// The heap is live and never owned, so kernels can use it and the host's calls can't.
void resize_heap(Device& device, u64 nbytes) {
  Heap& heap = heaps[device.ordinal];
  require(!heap.used);
  release_heap(device);
  if (!nbytes) return;
  heap.start = take_memory(device, nbytes), heap.nbytes = nbytes;
  heap.idle.give(heap.start, nbytes);
  live[heap.start] = make_shared<Block>(Block{HEAP, &device, heap.start, nbytes});
}

void* heap_allocate(u64 nbytes) try {
  std::lock_guard lock(mutex);
  Heap& heap = heaps[running_on->ordinal];
  if (!heap.start) resize_heap(*running_on, running_on->limits[2]);
  heap.used = true;
  if (nbytes > std::min(heap.nbytes, config.largest_heap_block)) return nullptr;
  nbytes = round_up(std::max(nbytes, 1ull), 16);
  u64 start = heap.idle.take(nbytes);
  if (start) heap.sizes[start] = nbytes;
  return (void*)start;
} catch (Result) {
  return nullptr;
}

void heap_free(void* pointer) {
  if (!pointer) return;
  std::lock_guard lock(mutex);
  Heap& heap = heaps[running_on->ordinal];
  auto block = heap.sizes.extract((u64)pointer);
  if (!block) return fault(*running_on, ILLEGAL_ADDRESS, "a bad in-kernel free", (u64)pointer);
  scrub(block.key(), block.mapped());
  heap.idle.give(block.key(), block.mapped());
}
}  // namespace standin
