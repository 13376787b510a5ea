// Copies and memsets. As on real GPUs, a copy of cuMemAlloc memory needs no peer access. Pool and
// VMM memory belong to no context, so only cuMemcpyPeerAsync reaches them from a device that they
// are closed to.
#include "state.h"

namespace standin {
// One end of a copy, checked when the call is made. Pageable memory has no blocks, and only VMM
// memory can have several.
struct Side {
  u64 address;
  std::vector<shared_ptr<Block>> blocks;

  Side(u64 address, u64 nbytes, Device& device) : address(address) {
    require(address && address + nbytes > address);
    if (!is_driver_address(address) && !block_at(owned, address)) return;
    for (u64 at = address; at < address + nbytes;) {
      auto block = block_at(owned, at);
      require(block && (blocks.empty() || (is(MAPPED) && block->kind == MAPPED)));
      require(block->kind != MAPPED || block->access & (device.bit() | block->device->bit()));
      blocks.push_back(block), at = block->start + block->nbytes;
    }
  }

  bool pageable() const { return blocks.empty(); }
  bool is(Kind kind) const { return !pageable() && blocks[0]->kind == kind; }
  bool on_host() const { return pageable() || blocks[0]->on_host(); }

  bool open_to(Device& device) const {
    auto open = [&](auto& block) { return accessible(*block, device); };
    return !(is(POOLED) || is(MAPPED)) || std::all_of(blocks.begin(), blocks.end(), open);
  }

  // Checked again when the stream gets there.
  bool usable(Device& device) const {
    for (auto& block : blocks)
      if (!device.error && block_at(live, block->start) != block)
        fault(device, ILLEGAL_ADDRESS, "a copy uses memory outside its lifetime", address);
    return !device.error;
  }
};

static bool dropped(const Side& to, const Side& from) {
  const string& which = config.drop_copies;
  if (which == "all") return true;
  if (from.on_host()) return which == "h2d" && !to.on_host();
  if (to.on_host()) return which == "d2h";
  return which == (to.blocks[0]->device == from.blocks[0]->device ? "d2d" : "peer");
}

// The CUDA 11.2 fault. Once any context has enabled peer access, an asynchronous copy of pool
// memory fails if its stream's context isn't current. With `1` it also fails whenever the other
// side isn't pool memory; with `context` the advised workaround is enough.
static bool hits_pool_fault(const Side& to, const Side& from, Device& device) {
  if (config.pool_copy_fault.empty() || !(to.is(POOLED) || from.is(POOLED))) return false;
  bool peers = std::any_of(devices, devices + config.devices, [](Device& d) { return d.peers; });
  bool mixed = to.is(POOLED) != from.is(POOLED);
  return peers && (&device != &current() || (mixed && config.pool_copy_fault == "1"));
}

enum Route { ANY, H2D, D2H, D2D, PEER };
enum Mode { SYNC, ASYNC };

static void copy(Route route, Mode mode, u64 target, u64 source, u64 nbytes, u64 handle = 0) {
  auto stream = stream_at(handle);
  Device& device = *stream->device;
  if (!nbytes) return;
  Side to(target, nbytes, device), from(source, nbytes, device);
  if (route != ANY) {
    require(route == H2D ? from.on_host() || from.is(MANAGED) : !from.pageable());
    require(route == D2H ? to.on_host() || to.is(MANAGED) : !to.pageable());
  }
  for (Device* user : {&device, &current()})
    require(route == PEER || (to.open_to(*user) && from.open_to(*user)));
  require(mode == SYNC || route == PEER || !hits_pool_fault(to, from, device));

  // Even a synchronous copy returns early between devices, or once pageable data is staged.
  bool staged = from.pageable() && !to.on_host() && !(mode == SYNC && to.is(MANAGED));
  bool host_sees = to.on_host() || from.on_host() || to.is(MANAGED) || from.is(MANAGED);
  bool waits = to.pageable() || (to.on_host() && from.on_host()) ||
               (mode == SYNC && host_sees && !staged);
  shared_ptr<char[]> staging;
  if (staged) {
    if (mode == SYNC) finish(enqueue(stream, nullptr));
    Unlocked unlocked;
    staging.reset(new char[nbytes]);
    source = (u64)memcpy(staging.get(), (void*)source, nbytes);
  }
  Mark copied = enqueue(stream, [to, from, source, nbytes, staging, &device] {
    if (!to.usable(device) || !from.usable(device) || dropped(to, from)) return;
    Unlocked unlocked;
    memmove((void*)to.address, (void*)source, nbytes);
    if (config.slow_links & device.bit() && to.on_host() != from.on_host())
      usleep(2000 * nbytes / MiB);
  });
  if (waits) finish(copied), check(device);
}

API(cuMemcpy, CONTEXT, u64 to, u64 from, u64 n) { copy(ANY, SYNC, to, from, n); }
API(cuMemcpyHtoD_v2, CONTEXT, u64 to, u64 from, u64 n) { copy(H2D, SYNC, to, from, n); }
API(cuMemcpyDtoH_v2, CONTEXT, u64 to, u64 from, u64 n) { copy(D2H, SYNC, to, from, n); }
API(cuMemcpyDtoD_v2, CONTEXT, u64 to, u64 from, u64 n) { copy(D2D, SYNC, to, from, n); }
API(cuMemcpyAsync, CONTEXT, u64 to, u64 from, u64 n, u64 stream) {
  copy(ANY, ASYNC, to, from, n, stream);
}
API(cuMemcpyHtoDAsync_v2, CONTEXT, u64 to, u64 from, u64 n, u64 stream) {
  copy(H2D, ASYNC, to, from, n, stream);
}
API(cuMemcpyDtoHAsync_v2, CONTEXT, u64 to, u64 from, u64 n, u64 stream) {
  copy(D2H, ASYNC, to, from, n, stream);
}
API(cuMemcpyDtoDAsync_v2, CONTEXT, u64 to, u64 from, u64 n, u64 stream) {
  copy(D2D, ASYNC, to, from, n, stream);
}

API(cuMemcpyPeerAsync, CONTEXT, u64 to, Device* to_context, u64 from, Device* from_context, u64 n,
    u64 stream) {
  for (auto [address, context] : {std::pair(to, to_context), std::pair(from, from_context)}) {
    context_at(context);
    auto block = block_at(owned, address);
    require(!block || block->on_host() || block->kind == MANAGED || block->device == context);
  }
  copy(PEER, ASYNC, to, from, n, stream);
}

static void fill_bytes(Mode mode, u64 target, unsigned char value, u64 nbytes, u64 handle = 0) {
  auto stream = stream_at(handle);
  Device& device = *stream->device;
  if (!nbytes) return;
  Side to(target, nbytes, device);
  require(!to.pageable() && to.open_to(device));
  Mark filled = enqueue(stream, [to, value, nbytes, &device] {
    if (!to.usable(device)) return;
    Unlocked unlocked;
    memset((void*)to.address, value, nbytes);
  });
  if (mode == SYNC && (to.on_host() || to.is(MANAGED))) finish(filled), check(device);
}

API(cuMemsetD8_v2, CONTEXT, u64 to, unsigned char value, u64 n) { fill_bytes(SYNC, to, value, n); }
API(cuMemsetD8Async, CONTEXT, u64 to, unsigned char value, u64 n, u64 stream) {
  fill_bytes(ASYNC, to, value, n, stream);
}
}  // namespace standin
