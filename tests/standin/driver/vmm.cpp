// Virtual memory management. Physical memory is a stretch of one sparse file, so its contents
// follow it from one mapping to the next.
#include <fcntl.h>

#include "state.h"

namespace standin {
static int physical_file() {
  static int file = memfd_create("stand-in", MFD_CLOEXEC);
  return file;
}

struct Physical {
  Device* device;
  u64 offset, nbytes;
  ~Physical() {
    fallocate(physical_file(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, nbytes);
    device->used -= nbytes;
  }
};
static auto& physicals = forever<Handles<Physical, INVALID_VALUE>>();
static auto& reservations = forever<std::map<u64, u64>>();  // sizes by start

static void require_vmm() { require(!config.no_vmm, NOT_SUPPORTED); }
static void require_pages(u64 nbytes) { require_vmm(), require(nbytes && nbytes % PAGE == 0); }

// The mappings that make up a range exactly.
static std::vector<shared_ptr<Block>> mappings(u64 start, u64 nbytes) {
  require_pages(nbytes);
  std::vector<shared_ptr<Block>> found;
  for (u64 at = start, end = start + nbytes; at != end; at += found.back()->nbytes) {
    auto block = found.emplace_back(block_at(owned, at));
    require(block && block->kind == MAPPED && block->start == at && block->nbytes <= end - at);
  }
  return found;
}

API(cuMemGetAllocationGranularity, INIT, u64* out, const Properties* properties, int) {
  require_vmm(), device_at(properties->location);
  *out = PAGE;
}

API(cuMemAddressReserve, INIT, u64* out, u64 nbytes, u64 alignment, u64, u64 flags) {
  require_pages(nbytes);
  require(flags == 0 && (alignment & (alignment - 1)) == 0);
  u64 slack = alignment > PAGE ? alignment : 0, start = take_addresses(nbytes + slack);
  reservations[*out = round_up(start, std::max(alignment, PAGE))] = nbytes;
}

API(cuMemAddressFree, INIT, u64 start, u64 nbytes) {
  require_pages(nbytes);
  require(reservations.count(start) && reservations[start] == nbytes && !any_owned(start, nbytes));
  reservations.erase(start);
  retire_addresses(start, nbytes);
}

API(cuMemCreate, INIT, u64* out, u64 nbytes, const Properties* properties, u64 flags) {
  static u64 file_bytes;
  require_pages(nbytes);
  require(properties->type == 1 && flags == 0);
  Device& device = device_at(properties->location);
  require(nbytes <= config.memory - device.used, OUT_OF_MEMORY);
  require(ftruncate(physical_file(), file_bytes + nbytes) == 0, OUT_OF_MEMORY);
  *out = physicals.add(shared_ptr<Physical>(new Physical{&device, file_bytes, nbytes}));
  file_bytes += nbytes, device.used += nbytes;
}

API(cuMemRelease, INIT, u64 handle) { require_vmm(), physicals.remove(handle); }

API(cuMemMap, INIT, u64 start, u64 nbytes, u64 offset, u64 handle, u64 flags) {
  require_pages(nbytes);
  auto physical = physicals.at(handle);
  require(start % PAGE == 0 && offset == 0 && flags == 0 && nbytes <= physical->nbytes);
  auto it = reservations.upper_bound(start);
  require(it-- != reservations.begin() && start + nbytes <= it->first + it->second);
  require(!any_owned(start, nbytes));
  void* at = mmap((void*)start, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                  physical_file(), physical->offset);
  require(at != MAP_FAILED, OUT_OF_MEMORY);
  add_block({MAPPED, physical->device, start, nbytes, nullptr, {}, physical});
}

// It doesn't wait for work that uses the range, because the real driver doesn't promise to.
API(cuMemUnmap, INIT, u64 start, u64 nbytes) {
  for (auto& block : mappings(start, nbytes))
    owned.erase(block->start), live.erase(block->start), block->backing.reset();
  map_zeros(start, nbytes);
}

API(cuMemSetAccess, INIT, u64 start, u64 nbytes, const Access* changes, size_t count) {
  for (auto& block : mappings(start, nbytes))
    change_access(block->access, *block->device, changes, count);
}
}  // namespace standin
