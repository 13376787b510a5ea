// The driver's functions that we stand in front of: to log them, to serve them, or to keep them
// right for the blocks that we serve.
#include "server.h"

using namespace front;

namespace {
// Makes a call, which fills in what only it knows, and logs it.
template <class Body>
int logged(Call call, Body body) {
  Log* log = Inside::is ? nullptr : Log::get();
  if (!log) return body(call);
  if (environment().records || environment().meters) call.device = current_device();
  call.start_ns = now_ns();
  call.result = body(call);
  call.end_ns = now_ns();
  log->add(call);
  bool took = !call.result && (call.action == ALLOCATE || call.action == CREATE);
  if (environment().meters && took && call.kind != PINNED) log->meter(call.device, call.nbytes);
  return call.result;
}

// An allocation by the driver, which is tried again once our caches are empty.
template <class Allocate>
int with_room(Allocate allocate) {
  int code = allocate();
  Server* server = code == OUT_OF_MEMORY ? Server::get() : nullptr;
  return server && server->empty_caches() ? allocate() : code;
}

template <class Allocate>
int allocation(Kind kind, u64* start, u64 nbytes, u64 stream, Allocate allocate) {
  return logged({kind, ALLOCATE, 0, 0, nbytes, stream}, [&](Call& call) {
    int code = allocate(call);
    if (environment().records && kind != STREAM_ORDERED) call.handle = u64(current_context());
    return call.address = code ? 0 : *start, code;
  });
}

template <class Free>
int freeing(Kind kind, u64 start, u64 stream, Free free) {
  return start ? logged({kind, FREE, 0, start, 0, stream}, [&](Call&) { return free(); }) : free();
}

// What the handle 0 means to the functions that end in _ptsz.
u64 per_thread(u64 stream) { return stream ? stream : PER_THREAD_STREAM; }

u64 capture_key(u64 stream) { return stream == PER_THREAD_STREAM ? ~u64(pthread_self()) : stream; }

// The values of CUpointer_attribute.
enum Attribute { CONTEXT = 1, MEMORY_TYPE = 2, BUFFER_ID = 7, DEVICE = 9, START = 11, SIZE = 12 };

// A pool may hold the memory of another device, or of the host.
template <class Allocate>
int from_pool(u64* start, u64 nbytes, u64 stream, Allocate allocate) {
  return allocation(STREAM_ORDERED, start, nbytes, stream, [&](Call& call) {
    constexpr int HOST = 1;
    int code = with_room(allocate), found;
    if (code || !environment().records) return code;
    if (!DRIVER(cuPointerGetAttribute)(&found, DEVICE, *start) && found >= 0) call.device = found;
    if (!DRIVER(cuPointerGetAttribute)(&found, MEMORY_TYPE, *start) && found == HOST)
      call.kind = PINNED;
    return code;
  });
}

template <class Free>
int free_on_stream(u64 start, u64 stream, Free free) {
  return freeing(STREAM_ORDERED, start, stream, [&] {
    Server* server = start ? Server::get() : nullptr;
    auto served = server ? server->free_on_stream(start, stream) : std::nullopt;
    return served ? *served : free();
  });
}

template <class Create>
int array(Create create) {
  return logged({ARRAY, ALLOCATE}, [&](Call&) { return with_room(create); });
}

std::optional<Block> served_block(u64 address) {
  Server* server = Server::get();
  return server ? server->find(address) : std::nullopt;
}

// The driver knows only the memory that a block was carved from.
bool describe(const Block& block, int attribute, void* value) {
  constexpr u64 OURS = 1ull << 62;  // the driver counts its buffers from 1
  u64 answer = attribute == CONTEXT     ? reinterpret_cast<u64>(block.pool->context)
               : attribute == BUFFER_ID ? OURS + block.serial
               : attribute == START     ? block.start
               : attribute == SIZE      ? block.nbytes
                                        : 0;
  if (answer && value) *static_cast<u64*>(value) = answer;
  return answer && value;
}

template <class Begin>
int begin_capture(u64 stream, Begin begin) {
  Log::count(&Header::captures);
  Server* server = Server::get();
  return server ? server->begin_capture(capture_key(stream), begin) : begin();
}

int end_capture(u64 stream, int code) {
  if (Server* server = Server::get(); server && !is_capturing(stream))
    server->end_capture(capture_key(stream));
  return code;
}

void context_destroyed(void* context) {
  if (Server* server = Server::get()) server->forget(context);
  if (Log* log = environment().records ? Log::get() : nullptr)
    log->add({PLAIN, RESET, 0, 0, 0, u64(context), now_ns(), now_ns()});
}

constexpr int MOST_DEVICES = 256;
std::atomic<void*> primary_contexts[MOST_DEVICES];

// A release destroys the context only if it was the last.
int after_primary_call(int device, int code, bool surely_destroys) {
  unsigned flags;
  int active = !surely_destroys;
  if (code || device >= MOST_DEVICES) return code;
  if (active) DRIVER(cuDevicePrimaryCtxGetState)(device, &flags, &active);
  if (!active && primary_contexts[device]) context_destroyed(primary_contexts[device]);
  return code;
}

// Under an allocbench command, that says it once for all processes.
__attribute__((destructor)) void say_if_unused() {
  if (!uses_driver || Log::get()) return;
  if (Server* server = Server::get(); server && !server->has_served())
    say(server->spec() + " was not used: the process made no call that it serves");
}
}  // namespace

// Device memory

WRAPPER(cuMemAlloc_v2, u64* start, u64 nbytes) {
  return allocation(PLAIN, start, nbytes, 0, [&](Call&) {
    Server* server = Server::get();
    auto served = server ? server->allocate(start, nbytes) : std::nullopt;
    return served ? *served : with_room([&] { return DRIVER(cuMemAlloc_v2)(start, nbytes); });
  });
}

WRAPPER(cuMemAllocPitch_v2, u64* start, u64* pitch, u64 width, u64 height, unsigned element) {
  using allocators::best_fit::ALIGNMENT, allocators::best_fit::round_up;
  u64 padded = round_up(width, ALIGNMENT);
  bool is_plain =
      pitch && (element == 4 || element == 8 || element == 16) && !((width | height) >> 31);
  return allocation(PITCHED, start, is_plain ? padded * height : 0, 0, [&](Call& call) {
    Server* server = is_plain ? Server::get() : nullptr;
    auto served = server ? server->allocate(start, padded * height) : std::nullopt;
    if (served && !*served) *pitch = padded;
    auto allocate = [&] {
      return DRIVER(cuMemAllocPitch_v2)(start, pitch, width, height, element);
    };
    int code = served ? *served : with_room(allocate);
    if (!code) call.nbytes = *pitch * height;
    return code;
  });
}

WRAPPER(cuMemFree_v2, u64 start) {
  return freeing(PLAIN, start, 0, [&] {
    Server* server = start ? Server::get() : nullptr;
    auto served = server ? server->free(start) : std::nullopt;
    return served ? *served : DRIVER(cuMemFree_v2)(start);
  });
}

WRAPPER(cuMemAllocManaged, u64* start, u64 nbytes, unsigned flags) {
  auto allocate = [&] { return DRIVER(cuMemAllocManaged)(start, nbytes, flags); };
  return allocation(MANAGED, start, nbytes, 0, [&](Call&) { return with_room(allocate); });
}

WRAPPER(cuArrayCreate_v2, void* made, void* shape) {
  return array([&] { return DRIVER(cuArrayCreate_v2)(made, shape); });
}

WRAPPER(cuArray3DCreate_v2, void* made, void* shape) {
  return array([&] { return DRIVER(cuArray3DCreate_v2)(made, shape); });
}

WRAPPER(cuMipmappedArrayCreate, void* made, void* shape, unsigned levels) {
  return array([&] { return DRIVER(cuMipmappedArrayCreate)(made, shape, levels); });
}

// Stream-ordered memory, and captures. Each function comes twice, as the default stream does.

#define STREAM_WRAPPERS(suffix, meant)                                                            \
  WRAPPER(cuMemAllocAsync##suffix, u64* start, u64 nbytes, u64 stream) {                          \
    return from_pool(start, nbytes, meant,                                                        \
                     [&] { return DRIVER(cuMemAllocAsync##suffix)(start, nbytes, stream); });     \
  }                                                                                               \
  WRAPPER(cuMemAllocFromPoolAsync##suffix, u64* start, u64 nbytes, void* pool, u64 stream) {      \
    return from_pool(start, nbytes, meant, [&] {                                                  \
      return DRIVER(cuMemAllocFromPoolAsync##suffix)(start, nbytes, pool, stream);                \
    });                                                                                           \
  }                                                                                               \
  WRAPPER(cuMemFreeAsync##suffix, u64 start, u64 stream) {                                        \
    return free_on_stream(start, meant,                                                           \
                          [&] { return DRIVER(cuMemFreeAsync##suffix)(start, stream); });         \
  }                                                                                               \
  WRAPPER(cuStreamBeginCapture##suffix, u64 stream) {                                             \
    return begin_capture(meant, [&] { return DRIVER(cuStreamBeginCapture##suffix)(stream); });    \
  }                                                                                               \
  WRAPPER(cuStreamBeginCapture_v2##suffix, u64 stream, int mode) {                                \
    return begin_capture(meant,                                                                   \
                         [&] { return DRIVER(cuStreamBeginCapture_v2##suffix)(stream, mode); });  \
  }                                                                                               \
  WRAPPER(cuStreamBeginCaptureToGraph##suffix, u64 stream, void* graph, void* nodes, void* edges, \
          u64 count, int mode) {                                                                  \
    return begin_capture(meant, [&] {                                                             \
      return DRIVER(cuStreamBeginCaptureToGraph##suffix)(stream, graph, nodes, edges, count,      \
                                                         mode);                                   \
    });                                                                                           \
  }                                                                                               \
  WRAPPER(cuStreamEndCapture##suffix, u64 stream, void* graph) {                                  \
    return end_capture(meant, DRIVER(cuStreamEndCapture##suffix)(stream, graph));                 \
  }

STREAM_WRAPPERS(, stream)
STREAM_WRAPPERS(_ptsz, per_thread(stream))

WRAPPER(cuStreamDestroy_v2, u64 stream) {
  int code = DRIVER(cuStreamDestroy_v2)(stream);
  if (Server* server = code ? nullptr : Server::get()) server->end_capture(stream);
  return code;
}

// Mapped memory

WRAPPER(cuMemCreate, u64* handle, u64 nbytes, const allocators::best_fit::Properties* properties,
        u64 flags) {
  constexpr int ON_DEVICE = 1;
  bool on_host = properties && properties->location.type != ON_DEVICE;
  return logged({on_host ? PINNED : MAPPED, CREATE, 0, 0, nbytes}, [&](Call& call) {
    int code = with_room([&] { return DRIVER(cuMemCreate)(handle, nbytes, properties, flags); });
    if (properties && !on_host) call.device = properties->location.device;
    return call.handle = code ? 0 : *handle, code;
  });
}

WRAPPER(cuMemMap, u64 start, u64 nbytes, u64 offset, u64 handle, u64 flags) {
  return logged({MAPPED, MAP, 0, start, nbytes, handle},
                [&](Call&) { return DRIVER(cuMemMap)(start, nbytes, offset, handle, flags); });
}

WRAPPER(cuMemSetAccess, u64 start, u64 nbytes, void* access, u64 count) {
  return logged({MAPPED, MAP, 0, start},
                [&](Call&) { return DRIVER(cuMemSetAccess)(start, nbytes, access, count); });
}

WRAPPER(cuMemUnmap, u64 start, u64 nbytes) {
  return logged({MAPPED, UNMAP, 0, start, nbytes},
                [&](Call&) { return DRIVER(cuMemUnmap)(start, nbytes); });
}

WRAPPER(cuMemRelease, u64 handle) {
  return logged({MAPPED, RELEASE, 0, 0, 0, handle},
                [&](Call&) { return DRIVER(cuMemRelease)(handle); });
}

// Libraries tell mapped memory from cudaMalloc's by whether this fails.
WRAPPER(cuMemRetainAllocationHandle, u64* handle, u64 address) {
  if (served_block(address)) return INVALID_VALUE;
  return logged({MAPPED, RETAIN}, [&](Call& call) {
    int code = DRIVER(cuMemRetainAllocationHandle)(handle, address);
    return call.handle = code ? 0 : *handle, code;
  });
}

// Pinned memory

WRAPPER(cuMemHostAlloc, u64* start, u64 nbytes, unsigned flags) {
  return allocation(PINNED, start, nbytes, 0,
                    [&](Call&) { return DRIVER(cuMemHostAlloc)(start, nbytes, flags); });
}

WRAPPER(cuMemAllocHost_v2, u64* start, u64 nbytes) {
  return allocation(PINNED, start, nbytes, 0,
                    [&](Call&) { return DRIVER(cuMemAllocHost_v2)(start, nbytes); });
}

WRAPPER(cuMemHostRegister_v2, u64 start, u64 nbytes, unsigned flags) {
  return allocation(PINNED, &start, nbytes, 0,
                    [&](Call&) { return DRIVER(cuMemHostRegister_v2)(start, nbytes, flags); });
}

WRAPPER(cuMemFreeHost, u64 start) {
  return freeing(PINNED, start, 0, [&] { return DRIVER(cuMemFreeHost)(start); });
}

WRAPPER(cuMemHostUnregister, u64 start) {
  return freeing(PINNED, start, 0, [&] { return DRIVER(cuMemHostUnregister)(start); });
}

// Questions about memory

WRAPPER(cuMemGetInfo_v2, u64* available, u64* total) {
  Server* server = available ? Server::get() : nullptr;
  u64 spare = server ? server->spare_bytes() : 0;
  int code = DRIVER(cuMemGetInfo_v2)(available, total);
  if (!code && spare) *available += spare;
  return code;
}

WRAPPER(cuMemGetAddressRange_v2, u64* start, u64* nbytes, u64 address) {
  auto block = served_block(address);
  if (!block) return DRIVER(cuMemGetAddressRange_v2)(start, nbytes, address);
  return describe(*block, START, start), describe(*block, SIZE, nbytes), SUCCESS;
}

WRAPPER(cuPointerGetAttribute, void* value, int attribute, u64 address) {
  auto block = served_block(address);
  if (block && describe(*block, attribute, value)) return SUCCESS;
  return DRIVER(cuPointerGetAttribute)(value, attribute, address);
}

WRAPPER(cuPointerGetAttributes, unsigned count, int* attributes, void** values, u64 address) {
  int code = DRIVER(cuPointerGetAttributes)(count, attributes, values, address);
  if (auto block = code ? std::nullopt : served_block(address))
    for (unsigned index = 0; index < count; index++)
      describe(*block, attributes[index], values[index]);
  return code;
}

WRAPPER(cuPointerSetAttribute, const void* value, int attribute, u64 address) {
  int code = DRIVER(cuPointerSetAttribute)(value, attribute, address);
  if (code && served_block(address))
    Server::get()->refuse("GPUDirect's SYNC_MEMOPS can't be set on a block of " +
                          Server::get()->spec());
  return code;
}

// A handle opens the whole of the driver's allocation, so for a block that starts inside one it
// would give the other process the wrong bytes.
WRAPPER(cuIpcGetMemHandle, void* handle, u64 address) {
  auto block = served_block(address);
  if (!block) return DRIVER(cuIpcGetMemHandle)(handle, address);
  u64 start = 0, nbytes = 0;
  DRIVER(cuMemGetAddressRange_v2)(&start, &nbytes, block->start);
  if (start == block->start && !DRIVER(cuIpcGetMemHandle)(handle, address)) return SUCCESS;
  Server::get()->refuse("cudaIpcGetMemHandle can't share a block of " + Server::get()->spec());
  return NOT_SUPPORTED;
}

// Contexts

// The kernels' heap and stacks are device memory too.
WRAPPER(cuCtxSetLimit, int limit, u64 value) {
  return with_room([&] { return DRIVER(cuCtxSetLimit)(limit, value); });
}

WRAPPER(cuCtxEnablePeerAccess, void* peer, unsigned flags) {
  int code = DRIVER(cuCtxEnablePeerAccess)(peer, flags);
  Server* server = code ? nullptr : Server::get();
  return server ? server->add_peer(peer) : code;
}

WRAPPER(cuCtxFromGreenCtx, void** context, void* green) {
  int code = DRIVER(cuCtxFromGreenCtx)(context, green);
  if (Server* server = code ? nullptr : Server::get()) server->leave_alone(*context);
  return code;
}

WRAPPER(cuDevicePrimaryCtxRetain, void** context, int device) {
  int code = DRIVER(cuDevicePrimaryCtxRetain)(context, device);
  if (!code && device < MOST_DEVICES) primary_contexts[device] = *context;
  return uses_driver = true, code;
}

#define ENDING_WRAPPERS(suffix)                                                                  \
  WRAPPER(cuDevicePrimaryCtxRelease##suffix, int device) {                                       \
    return after_primary_call(device, DRIVER(cuDevicePrimaryCtxRelease##suffix)(device), false); \
  }                                                                                              \
  WRAPPER(cuDevicePrimaryCtxReset##suffix, int device) {                                         \
    return after_primary_call(device, DRIVER(cuDevicePrimaryCtxReset##suffix)(device), true);    \
  }                                                                                              \
  WRAPPER(cuCtxDestroy##suffix, void* context) {                                                 \
    int code = DRIVER(cuCtxDestroy##suffix)(context);                                            \
    if (!code) context_destroyed(context);                                                       \
    return code;                                                                                 \
  }

ENDING_WRAPPERS()
ENDING_WRAPPERS(_v2)
