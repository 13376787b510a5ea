// Devices, their primary contexts, and peer access.
#include "state.h"

namespace standin {
static thread_local std::vector<Device*> context_stack;

Device& device_at(int ordinal) {
  require(ordinal >= 0 && ordinal < config.devices, INVALID_DEVICE);
  return devices[ordinal];
}

Device& device_at(Location location) {
  require(location.type == 1);
  return device_at(location.id);
}

Device& context_at(Device* handle) {
  require(handle >= devices && handle < devices + config.devices, INVALID_CONTEXT);
  require(handle->retained, CONTEXT_IS_DESTROYED);
  return *handle;
}

static Device* top() { return context_stack.empty() ? nullptr : context_stack.back(); }
Device& current() { return context_at(top()); }

static bool linked(Device& a, Device& b) {
  bool near = a.ordinal / config.peer_group == b.ordinal / config.peer_group;
  return config.peers && !config.mig && near && &a != &b;
}

// cuDeviceCanAccessPeer knows nothing of this limit. It is documented for contexts, and assumed
// for pools and VMM, which need the same hardware.
static void connect(Device& a, Device& b) {
  for (unsigned mask : {a.connections | b.bit(), b.connections | a.bit()})
    require(__builtin_popcount(mask) <= config.most_peers, TOO_MANY_PEERS);
  a.connections |= b.bit(), b.connections |= a.bit();
}

void change_access(unsigned& mask, Device& owner, const Access* changes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    Device& device = device_at(changes[i].location);
    if (&device != &owner && changes[i].flags)
      require(linked(device, owner), INVALID_DEVICE), connect(device, owner);
    mask = changes[i].flags ? mask | device.bit() : mask & ~device.bit();
  }
}

API(cuDeviceGet, INIT, int* out, int device) { *out = device_at(device).ordinal; }
API(cuDeviceGetCount, INIT, int* out) { *out = config.devices; }
API(cuDeviceTotalMem_v2, INIT, u64* out, int device) { device_at(device), *out = config.memory; }

API(cuDeviceGetName, INIT, char* out, int room, int device) {
  device_at(device);
  snprintf(out, room, "%s", config.name.c_str());
}

API(cuDeviceGetUuid_v2, INIT, char* out, int device) {
  u64 number = __builtin_bswap64(config.serial << 8 | device_at(device).ordinal);
  memcpy(out, "stand-in", 8);
  memcpy(out + 8, &number, 8);
}

// What CUDA 12's headers and bindings mean by this name: a MIG instance gets its GPU's UUID.
API(cuDeviceGetUuid, INIT, char* out, int device) {
  cuDeviceGetUuid_v2_body(out, device);
  if (config.mig) out[15] = -1;
}

constexpr int PCI_DOMAIN = 0xff;  // one in which sysfs is unlikely to hold a real device
API(cuDeviceGetPCIBusId, INIT, char* out, int room, int device) {
  snprintf(out, room, "%04x:%02x:00.0", PCI_DOMAIN, device_at(device).ordinal + 1);
}

API(cuDeviceGetAttribute, INIT, int* out, int attribute, int device) {
  const std::pair<int, int> values[] = {
      {1, 1024}, {2, 1024}, {5, INT32_MAX}, {10, 32},  // threads, block, grid and warp sizes
      {16, 4}, {39, 2048}, {40, 2},  // multiprocessors, threads on each, copy engines
      {18, config.integrated}, {33, device_at(device).ordinal + 1}, {50, PCI_DOMAIN},
      {75, architecture() / 10}, {76, architecture() % 10},  // compute capability
      {19, 1}, {41, 1}, {91, 1},           // host memory is mapped, at its own address
      {31, 1}, {78, 1}, {83, 1},           // concurrent kernels, priorities, managed memory
      {89, device_at(device).concurrent_managed()},
      {99, !config.no_host_register}, {102, !config.no_vmm}, {115, !config.no_pools},
      {134, -1},  // no NUMA node
  };
  require(attribute > 0);
  *out = 0;
  for (auto [key, value] : values)
    if (key == attribute) *out = value;
}

API(cuDeviceCanAccessPeer, INIT, int* out, int a, int b) {
  *out = linked(device_at(a), device_at(b));
}

API(cuDeviceGetP2PAttribute, INIT, int* out, int attribute, int a, int b) {
  require(&device_at(a) != &device_at(b), INVALID_DEVICE);
  *out = attribute != 1 && linked(devices[a], devices[b]);  // 1 is the rank, the rest abilities
}

API(cuDevicePrimaryCtxRetain, INIT, Device** out, int device) {
  *out = &device_at(device);
  (*out)->retained++;
}

static void destroy_context(Device& device) {
  release_heap(device);
  release_context_memory(device);
  device.resets++, device.peers = 0, device.error = SUCCESS;
  for (int i = 0; i < config.devices; i++) devices[i].peers &= ~device.bit();
}

// The last release destroys everything that the context holds.
API(cuDevicePrimaryCtxRelease_v2, INIT, int ordinal) {
  Device& device = device_at(ordinal);
  if (device.retained == 1) finish(device);
  require(device.retained, INVALID_CONTEXT);
  if (!--device.retained) destroy_context(device);
}

API(cuDevicePrimaryCtxReset_v2, INIT, int ordinal) {
  finish(device_at(ordinal));
  devices[ordinal].retained = 0, destroy_context(devices[ordinal]);
}

API(cuDevicePrimaryCtxGetState, INIT, int ordinal, unsigned* flags, int* active) {
  *flags = 0, *active = device_at(ordinal).retained > 0;
}

// allocbench uses primary contexts only. With no parameters, this serves every version's ABI.
API(cuCtxCreate, INIT) { require(false, NOT_SUPPORTED); }

API(cuCtxGetCurrent, INIT, Device** out) { *out = top(); }
API(cuCtxPushCurrent_v2, INIT, Device* context) { context_stack.push_back(&context_at(context)); }

API(cuCtxPopCurrent_v2, INIT, Device** out) {
  require(top(), INVALID_CONTEXT);
  if (out) *out = top();
  context_stack.pop_back();
}

API(cuCtxSetCurrent, INIT, Device* context) {
  if (context) context_at(context);
  if (top()) context_stack.pop_back();
  if (context) context_stack.push_back(context);
}

API(cuCtxGetDevice, INIT, int* out) { *out = current().ordinal; }
API(cuCtxGetDevice_v2, INIT, int* out, Device* context) {
  *out = context_at(context ? context : top()).ordinal;
}

API(cuCtxSynchronize_v2, INIT, Device* context) {
  Device& device = context_at(context ? context : top());
  forbid_in_capture(device);
  finish(device);
  settle_pools();
  check(device);
}
API(cuCtxSynchronize, INIT) { cuCtxSynchronize_v2_body(nullptr); }

API(cuCtxEnablePeerAccess, CONTEXT, Device* peer, unsigned flags) {
  require(flags == 0);
  require(&context_at(peer) != &current(), INVALID_CONTEXT);
  require(linked(current(), *peer), PEER_ACCESS_UNSUPPORTED);
  require(!(current().peers & peer->bit()), PEER_ACCESS_ALREADY_ENABLED);
  connect(current(), *peer);
  current().peers |= peer->bit();
}

API(cuCtxDisablePeerAccess, CONTEXT, Device* peer) {
  require(current().peers & context_at(peer).bit(), PEER_ACCESS_NOT_ENABLED);
  finish(current());
  current().peers &= ~peer->bit();
}

API(cuCtxGetLimit, CONTEXT, u64* out, unsigned limit) {
  require(limit < 3, UNSUPPORTED_LIMIT);
  *out = current().limits[limit];
}

API(cuCtxSetLimit, CONTEXT, unsigned limit, u64 value) {
  require(limit < 3, UNSUPPORTED_LIMIT);
  finish(current());
  if (limit == 2) resize_heap(current(), value);
  current().limits[limit] = value;
}
}  // namespace standin
