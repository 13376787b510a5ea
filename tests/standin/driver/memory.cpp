// The address space, and memory that is allocated synchronously: device, pinned and managed.
#include "state.h"

namespace standin {
// Everything comes from one lazily backed mapping. That tells a stale pointer from pageable memory,
// and lets a kernel that follows one read zeros, which the test pattern never holds.
constexpr u64 ARENA_BYTES = 1ull << 40;
static u64 arena, pinned_bytes;
static auto &unused = forever<Ranges>(), &retired = forever<Ranges>();

u64 map_zeros(u64 start, u64 nbytes) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (start ? MAP_FIXED : 0);
  void* at = mmap((void*)start, nbytes, PROT_READ | PROT_WRITE, flags, -1, 0);
  require(at != MAP_FAILED, OUT_OF_MEMORY);
  madvise(at, nbytes, MADV_NOHUGEPAGE), madvise(at, nbytes, MADV_DONTDUMP);
  return (u64)at;
}

bool is_driver_address(u64 address) { return arena && address - arena < ARENA_BYTES; }

// Addresses are reused only once all have been used, so that stale pointers stay invalid.
u64 take_addresses(u64 nbytes) {
  if (!arena) unused.give(arena = round_up(map_zeros(0, ARENA_BYTES + PAGE), PAGE), ARENA_BYTES);
  require(nbytes < ARENA_BYTES, OUT_OF_MEMORY);
  u64 start = unused.take(round_up(nbytes, PAGE));
  if (!start) unused.absorb(retired), start = unused.take(round_up(nbytes, PAGE));
  require(start, OUT_OF_MEMORY);
  return start;
}

void retire_addresses(u64 start, u64 nbytes) {
  nbytes = round_up(nbytes, PAGE);
  retired.give(map_zeros(start, nbytes), nbytes);
}

u64 take_memory(Device& device, u64 nbytes) {
  require(nbytes <= (config.memory - device.used) / PAGE * PAGE, OUT_OF_MEMORY);
  u64 start = take_addresses(nbytes);
  device.used += round_up(nbytes, PAGE);
  return start;
}

void return_memory(Device& device, u64 start, u64 nbytes) {
  retire_addresses(start, nbytes);
  device.used -= round_up(nbytes, PAGE);
}

// Zeroes memory without making untouched pages resident.
void scrub(u64 start, u64 nbytes) {
  u64 page = getpagesize(), end = start + nbytes;
  u64 first = std::min(round_up(start, page), end), last = std::max(end / page * page, first);
  if (first < last) madvise((void*)first, last - first, MADV_DONTNEED);
  static const char zeros[1 << 16] = {};
  for (auto [from, to] : {std::pair(start, first), std::pair(last, end)})
    if (memcmp((void*)from, zeros, to - from)) memset((void*)from, 0, to - from);
}

shared_ptr<Block> block_at(Blocks& blocks, u64 address) {
  auto it = blocks.upper_bound(address);
  if (it == blocks.begin()) return nullptr;
  auto& block = (--it)->second;
  return address - block->start < block->nbytes ? block : nullptr;
}

bool any_owned(u64 start, u64 nbytes) {
  return block_at(owned, start) || owned.lower_bound(start) != owned.lower_bound(start + nbytes);
}

void add_block(Block block) { owned[block.start] = live[block.start] = make_shared<Block>(block); }

// Refuses a double free, a pointer into a block, and the wrong call for the kind of memory.
shared_ptr<Block> disown(u64 start, std::initializer_list<Kind> kinds) {
  auto it = owned.find(start);
  require(it != owned.end() && std::count(kinds.begin(), kinds.end(), it->second->kind));
  return owned.extract(it).mapped();
}

static bool is_small(u64 nbytes) { return nbytes <= PAGE / 2; }

void release(const Block& block) {
  Device& device = *block.device;
  live.erase(block.start);
  if (block.on_host()) pinned_bytes -= block.nbytes;
  if (block.kind == PINNED || block.kind == MANAGED) retire_addresses(block.start, block.nbytes);
  if (block.touched) device.used -= block.nbytes;
  if (block.kind != DEVICE) return;
  if (!is_small(block.nbytes)) return return_memory(device, block.start, block.nbytes);
  scrub(block.start, block.nbytes);
  device.small.give(block.start, round_up(block.nbytes, 512));
  for (u64 page = block.start / PAGE * PAGE; page < block.start + block.nbytes; page += PAGE)
    if (device.small.take_at(page, PAGE)) return_memory(device, page, PAGE);
}

// Pools and mappings belong to the device, and outlive its context.
void release_context_memory(Device& device) {
  for (auto [start, block] : Blocks(owned))
    if (block->device == &device && block->kind != POOLED && block->kind != MAPPED)
      owned.erase(start), release(*block);
}

API(cuMemGetInfo_v2, CONTEXT, u64* free, u64* total) {
  if (free) *free = config.memory - current().used;
  if (total) *total = config.memory;
}

API(cuMemAlloc_v2, CONTEXT, u64* out, u64 nbytes) {
  require(nbytes);
  Device& device = current();
  forbid_in_capture(device, true);
  if (!is_small(nbytes)) {
    *out = take_memory(device, nbytes);
  } else {
    while (!(*out = device.small.take(round_up(nbytes, 512))))
      device.small.give(take_memory(device, PAGE), PAGE);
  }
  add_block({DEVICE, &device, *out, nbytes});
}

API(cuMemAllocPitch_v2, CONTEXT, u64* out, u64* pitch, u64 width, u64 height, unsigned element) {
  require(element == 4 || element == 8 || element == 16);
  cuMemAlloc_v2_body(out, (*pitch = round_up(width, 512)) * height);
}

API(cuMemGetAddressRange_v2, CONTEXT, u64* start, u64* nbytes, u64 address) {
  auto block = block_at(owned, address);
  require(block != nullptr, NOT_FOUND);
  if (start) *start = block->start;
  if (nbytes) *nbytes = block->nbytes;
}

// As with the real driver, an address inside an allocation gives the handle of its start. No other
// process can open this one, so it is simply that address.
API(cuIpcGetMemHandle, CONTEXT, u64* handle, u64 address) {
  auto block = block_at(owned, address);
  require(block && block->kind == DEVICE);
  *handle = block->start;
}

API(cuMemFree_v2, CONTEXT, u64 start) {
  if (!start) return;
  forbid_in_capture(current(), true);
  auto block = disown(start, {DEVICE, MANAGED, POOLED});
  if (block->kind == POOLED) return free_pooled_now(block);
  block->kind == MANAGED ? finish_all() : finish(*block->device);
  release(*block);
  check(current());
}

static void make_resident(u64 start, u64 nbytes) {
  for (u64 at = start, page = getpagesize(); at < start + nbytes; at = round_up(at + 1, page))
    __atomic_fetch_add((volatile char*)at, 0, __ATOMIC_RELAXED);
  pinned_bytes += nbytes;
}

u64 take_pinned(u64 nbytes) {
  u64 host_bytes = (u64)sysconf(_SC_PHYS_PAGES) * getpagesize();
  require(nbytes <= std::min(config.pin_limit, host_bytes) - pinned_bytes, OUT_OF_MEMORY);
  u64 start = take_addresses(nbytes);
  return make_resident(start, nbytes), start;
}

void return_pinned(u64 start, u64 nbytes) { retire_addresses(start, nbytes), pinned_bytes -= nbytes; }

static void add_pinned(Kind kind, u64 start, u64 nbytes, unsigned access) {
  add_block({kind, &current(), start, nbytes, nullptr, {}, nullptr, access});
}

static void unpin(Kind kind, u64 start) {
  auto block = disown(start, {kind});
  finish_all();
  release(*block);
}

API(cuMemHostAlloc, CONTEXT, u64* out, u64 nbytes, unsigned flags) {
  require(flags < 8);
  *out = 0;
  if (nbytes) add_pinned(PINNED, *out = take_pinned(nbytes), nbytes, ~0u);  // with any flags
}
API(cuMemAllocHost_v2, CONTEXT, u64* out, u64 nbytes) { cuMemHostAlloc_body(out, nbytes, 0); }
API(cuMemFreeHost, CONTEXT, u64 start) {
  if (start) unpin(PINNED, start);
}

API(cuMemHostRegister_v2, CONTEXT, u64 start, u64 nbytes, unsigned flags) {
  constexpr unsigned PORTABLE = 1;
  require(!config.no_host_register, NOT_SUPPORTED);
  u64 offset = start % getpagesize();
  require(nbytes && !is_driver_address(start));
  require(msync((void*)(start - offset), nbytes + offset, MS_ASYNC) == 0);  // is it mapped?
  require(!any_owned(start, nbytes), HOST_MEMORY_ALREADY_REGISTERED);
  require(nbytes <= config.pin_limit - pinned_bytes, OUT_OF_MEMORY);
  make_resident(start, nbytes);
  add_pinned(REGISTERED, start, nbytes, flags & PORTABLE ? ~0u : current().bit());
}

API(cuMemHostUnregister, CONTEXT, u64 start) {
  require(block_at(owned, start) != nullptr, HOST_MEMORY_NOT_REGISTERED);
  unpin(REGISTERED, start);
}

API(cuMemHostGetDevicePointer_v2, CONTEXT, u64* out, u64 address, unsigned flags) {
  auto block = block_at(owned, address);
  require(block && block->on_host() && flags == 0);
  *out = address;
}

API(cuPointerGetAttribute, INIT, void* out, int attribute, u64 address) {
  auto block = block_at(owned, address);
  require(block != nullptr);
  switch (attribute) {
    case 1: *(Device**)out = block->kind == POOLED ? nullptr : block->device; break;  // context
    case 2: *(int*)out = block->on_host() ? 1 : 2; break;                             // memory type
    case 3: *(u64*)out = address; break;  // as the device sees it
    case 8: *(int*)out = block->kind == MANAGED; break;
    case 9: *(int*)out = block->device->ordinal; break;
    case 11: *(u64*)out = block->start; break;
    case 12: *(u64*)out = block->nbytes; break;
    default: require(false, NOT_SUPPORTED);
  }
}

// Managed memory never migrates here: hints are only checked. It counts against its own device
// from the first kernel that is given it.
API(cuMemAllocManaged, CONTEXT, u64* out, u64 nbytes, unsigned flags) {
  require(nbytes && (flags == 1 || flags == 2));
  add_block({MANAGED, &current(), *out = take_addresses(nbytes), nbytes});
}

bool Device::concurrent_managed() const { return !(config.no_concurrent_managed & bit()); }

static void check_hint(u64 start, u64 nbytes, Location to) {
  auto block = block_at(owned, start);
  require(block && block->kind == MANAGED && nbytes);
  require(nbytes <= block->start + block->nbytes - start);
  bool on_host = to.type >= 2 && to.type <= 4;
  require(on_host || device_at(to).concurrent_managed(), INVALID_DEVICE);
}

static Location location_of(int device) { return {device == -1 ? 2 : 1, device}; }

API(cuMemAdvise_v2, CONTEXT, u64 start, u64 nbytes, int advice, Location to) {
  require(advice >= 1 && advice <= 6);
  bool has_location = advice == 3 || advice >= 5;  // preferred location, accessed by
  check_hint(start, nbytes, has_location ? to : location_of(-1));
}
API(cuMemAdvise, CONTEXT, u64 start, u64 nbytes, int advice, int device) {
  cuMemAdvise_v2_body(start, nbytes, advice, location_of(device));
}

API(cuMemPrefetchAsync_v2, CONTEXT, u64 start, u64 nbytes, Location to, int flags, u64 stream) {
  require(flags == 0);
  check_hint(start, nbytes, to);
  require(stream_at(stream)->device->concurrent_managed(), INVALID_DEVICE);
  enqueue(stream_at(stream), nullptr);
}
API(cuMemPrefetchAsync, CONTEXT, u64 start, u64 nbytes, int device, u64 stream) {
  cuMemPrefetchAsync_v2_body(start, nbytes, location_of(device), 0, stream);
}
}  // namespace standin
