// Stream-ordered memory pools. The reuse flags are stored, and change nothing.
#include "state.h"

namespace standin {
constexpr u64 CHUNK = 32 * MiB;  // pools grow and shrink by this much
enum { THRESHOLD = 4, RESERVED, RESERVED_HIGH, USED, USED_HIGH };

struct Pool {
  Device* device;
  unsigned access;
  bool on_host = false;
  u64 attributes[USED_HIGH + 1] = {0, 1, 1, 1};
  bool destroyed = false;
  std::set<u64> chunks;
  Ranges idle;
  // Blocks whose free hasn't run yet, which only their own stream may reuse.
  struct Freeing { Ranges ranges; Mark last; };
  std::map<Stream*, Freeing> freeing;

  void count(int attribute, u64 change) {
    u64 &now = attributes[attribute], &high = attributes[attribute + 1];
    high = std::max(high, now += change);
  }

  void collect() {
    for (auto it = freeing.begin(); it != freeing.end();)
      it = it->second.last.done() ? idle.absorb(it->second.ranges), freeing.erase(it) : ++it;
  }

  // Releases idle chunks for as long as more than `keep` bytes are reserved.
  void trim(u64 keep) {
    collect();
    for (auto it = chunks.begin(); it != chunks.end() && attributes[RESERVED] > keep;) {
      u64 chunk = *it++;
      if (!idle.take_at(chunk, CHUNK)) continue;
      on_host ? return_pinned(chunk, CHUNK) : return_memory(*device, chunk, CHUNK);
      chunks.erase(chunk), count(RESERVED, -CHUNK);
    }
  }

  u64 take(Stream* stream, u64 nbytes) {
    collect();
    if (freeing.count(stream))
      if (u64 start = freeing[stream].ranges.take(nbytes)) return start;
    if (u64 start = idle.take(nbytes)) return start;
    u64 growth = round_up(nbytes, CHUNK);
    if (!on_host && growth > config.memory - device->used) {
      // The real driver would make this stream wait for the others' frees.
      for (auto& [other, pending] : std::map(freeing)) finish(pending.last);
      collect();
      if (u64 start = idle.take(nbytes)) return start;
      trim(0);
    }
    u64 start = on_host ? take_pinned(growth) : take_memory(*device, growth);
    for (u64 offset = 0; offset < growth; offset += CHUNK) chunks.insert(start + offset);
    idle.give(start + nbytes, growth - nbytes), count(RESERVED, growth);
    return start;
  }
};

static auto& pools = forever<Handles<Pool, INVALID_VALUE>>();
static auto& all_pools = forever<std::set<shared_ptr<Pool>>>();  // with destroyed ones still in use

static void require_pools() { require(!config.no_pools, NOT_SUPPORTED); }
static shared_ptr<Pool> pool_at(u64 handle) { return require_pools(), pools.at(handle); }
unsigned pool_access(const Pool& pool) { return pool.access; }
bool Block::on_host() const { return pool ? pool->on_host : kind == PINNED || kind == REGISTERED; }
static u64 footprint(u64 nbytes) { return round_up(nbytes, 512); }

static u64 new_pool(Device& device) {
  require_pools();
  return pools.add(*all_pools.emplace(new Pool{&device, device.bit()}).first);
}

static u64 default_pool(Device& device) {
  return device.default_pool ? device.default_pool : device.default_pool = new_pool(device);
}

void settle_pools() {
  for (auto it = all_pools.begin(); it != all_pools.end();) {
    Pool& pool = **it;
    pool.trim(pool.destroyed ? 0 : pool.attributes[THRESHOLD]);
    it = pool.destroyed && pool.chunks.empty() ? all_pools.erase(it) : ++it;
  }
}

API(cuMemPoolCreate, INIT, u64* out, const Properties* properties) {
  require(properties->type == 1);
  constexpr int HOST_NUMA = 3;
  if (properties->location.type != HOST_NUMA)
    return void(*out = new_pool(device_at(properties->location)));
  require_pools();
  require(!config.no_host_pools && properties->location.id == 0);  // the only node
  *out = pools.add(*all_pools.emplace(new Pool{devices, 0, true}).first);  // open to the CPU alone
}

API(cuDeviceGetDefaultMemPool, INIT, u64* out, int device) {
  *out = default_pool(device_at(device));
}

API(cuMemPoolDestroy, INIT, u64 handle) {
  require(handle != pool_at(handle)->device->default_pool);
  auto pool = pools.remove(handle);
  pool->destroyed = true;
  pool->trim(0);
}

API(cuMemPoolTrimTo, INIT, u64 pool, u64 keep) {
  pool_at(pool)->trim(std::min(keep, config.memory) + CHUNK - 1);  // never to less than `keep`
}

API(cuMemPoolGetAttribute, INIT, u64 pool, int attribute, void* out) {
  require(attribute >= 1 && attribute <= USED_HIGH);
  memcpy(out, &pool_at(pool)->attributes[attribute], attribute < THRESHOLD ? 4 : 8);
}

API(cuMemPoolSetAttribute, INIT, u64 pool, int attribute, const void* in) {
  u64* attributes = pool_at(pool)->attributes;
  u64 value = attribute < THRESHOLD ? *(const int*)in : *(const u64*)in;
  bool is_reset = (attribute == RESERVED_HIGH || attribute == USED_HIGH) && value == 0;
  require(is_reset || (attribute >= 1 && attribute <= THRESHOLD));
  attributes[attribute] = is_reset ? attributes[attribute - 1] : value;
}

API(cuMemPoolSetAccess, INIT, u64 handle, const Access* changes, size_t count) {
  auto pool = pool_at(handle);
  unsigned access = pool->access;
  if (pool->on_host) {  // any device can reach the host
    for (size_t i = 0; i < count; i++)
      change_access(access, device_at(changes[i].location), changes + i, 1);
  } else {
    change_access(access, *pool->device, changes, count);
    require(access & pool->device->bit(), INVALID_DEVICE);
  }
  pool->access = access;
}

API(cuMemPoolGetAccess, INIT, int* out, u64 pool, const Location* location) {
  *out = pool_at(pool)->access & device_at(*location).bit() ? 3 : 0;
}

API(cuMemAllocFromPoolAsync, CONTEXT, u64* out, u64 nbytes, u64 handle, u64 stream_handle) {
  auto pool = pool_at(handle);
  auto stream = stream_at(stream_handle);
  require(pool->on_host || nbytes <= config.memory, OUT_OF_MEMORY);
  *out = 0;
  if (!nbytes) return;
  *out = pool->take(stream.get(), footprint(nbytes));
  pool->count(USED, footprint(nbytes));
  auto block = owned[*out] = make_shared<Block>(Block{POOLED, pool->device, *out, nbytes, pool});
  block->allocated = enqueue(stream, [block] { live[block->start] = block; });
}

API(cuMemAllocAsync, CONTEXT, u64* out, u64 nbytes, u64 stream) {
  cuMemAllocFromPoolAsync_body(out, nbytes, default_pool(*stream_at(stream)->device), stream);
}

API(cuMemAllocAsync_ptsz, CONTEXT, u64* out, u64 nbytes, u64 stream) {
  cuMemAllocAsync_body(out, nbytes, stream ? stream : 2);
}

static void end_life(const Block& block) {
  live.erase(block.start);
  if (block.on_host()) memset((void*)block.start, 0, block.nbytes);  // its pages stay pinned
  else scrub(block.start, block.nbytes);
}

void free_pooled_now(shared_ptr<Block> block) {
  finish(block->allocated);
  end_life(*block);
  block->pool->count(USED, -footprint(block->nbytes));
  block->pool->idle.give(block->start, footprint(block->nbytes));
  settle_pools();
}

API(cuMemFreeAsync, CONTEXT, u64 start, u64 stream_handle) {
  require_pools();
  auto stream = stream_at(stream_handle);
  if (!start) return;
  auto block = disown(start, {POOLED, DEVICE});
  Mark freed = enqueue(stream, [block, device = stream->device] {
    if (!block->allocated.done())
      fault(*device, ILLEGAL_ADDRESS, "a free isn't ordered after its allocation", block->start);
    block->pool ? end_life(*block) : release(*block);
  });
  if (!block->pool) return;
  block->pool->count(USED, -footprint(block->nbytes));
  auto& freeing = block->pool->freeing[stream.get()];
  freeing.ranges.give(start, footprint(block->nbytes)), freeing.last = freed;
}

API(cuMemFreeAsync_ptsz, CONTEXT, u64 start, u64 stream) {
  cuMemFreeAsync_body(start, stream ? stream : 2);
}
}  // namespace standin
