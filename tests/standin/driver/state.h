// The driver's state, and the frame that every call runs in. One lock guards it all, and is let go
// only while a kernel or a copy runs and while a thread waits for another.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ranges.h"

namespace standin {
using std::shared_ptr, std::make_shared, std::string;

#define RESULTS(X)                                                                                \
  X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(STUB_LIBRARY, 34)               \
  X(DEVICE_UNAVAILABLE, 46) X(NO_DEVICE, 100) X(INVALID_DEVICE, 101) X(INVALID_IMAGE, 200)        \
  X(INVALID_CONTEXT, 201) X(NO_BINARY_FOR_GPU, 209) X(ECC_UNCORRECTABLE, 214)                     \
  X(UNSUPPORTED_LIMIT, 215) X(PEER_ACCESS_UNSUPPORTED, 217) X(INVALID_HANDLE, 400)                \
  X(NOT_FOUND, 500) X(NOT_READY, 600) X(ILLEGAL_ADDRESS, 700) X(PEER_ACCESS_ALREADY_ENABLED, 704) \
  X(PEER_ACCESS_NOT_ENABLED, 705) X(CONTEXT_IS_DESTROYED, 709) X(TOO_MANY_PEERS, 711)             \
  X(HOST_MEMORY_ALREADY_REGISTERED, 712) X(HOST_MEMORY_NOT_REGISTERED, 713)                       \
  X(MISALIGNED_ADDRESS, 716) X(LAUNCH_FAILED, 719) X(NOT_PERMITTED, 800) X(NOT_SUPPORTED, 801)    \
  X(SYSTEM_NOT_READY, 802) X(SYSTEM_DRIVER_MISMATCH, 803) X(COMPAT_NOT_SUPPORTED_ON_DEVICE, 804)  \
  X(STREAM_CAPTURE_UNSUPPORTED, 900) X(STREAM_CAPTURE_INVALIDATED, 901) X(ILLEGAL_STATE, 401)     \
  X(UNKNOWN, 999)
#define ENUMERATOR(name, code) name = code,
enum Result : int { SUCCESS, RESULTS(ENUMERATOR) };

constexpr u64 MiB = 1 << 20, PAGE = 2 * MiB;
inline u64 round_up(u64 n, u64 unit) { return (n + unit - 1) / unit * unit; }

// config.cpp
struct Config {
  int devices, peer_group, most_peers;
  string name, drop_copies, pool_copy_fault;
  u64 serial, memory, pin_limit, largest_heap_block, no_concurrent_managed, slow_links;
  bool peers, mig, integrated, explain, no_pools, no_host_pools, no_vmm, no_host_register;
};
void read_config();
int cuda_version();
int architecture();
void inject_faults(const char* call);

struct Device;
struct Stream;
struct Pool;

// The first `count` operations of a stream.
struct Mark {
  shared_ptr<Stream> stream;
  u64 count = 0;
  bool done() const;
};

enum Kind { DEVICE, POOLED, MAPPED, HEAP, MANAGED, PINNED, REGISTERED };
struct Block {
  Kind kind;
  Device* device;
  u64 start, nbytes;
  shared_ptr<Pool> pool = {};
  Mark allocated = {};            // POOLED: where in its stream the block begins to exist
  shared_ptr<void> backing = {};  // MAPPED: keeps the physical memory
  unsigned access = 0;            // MAPPED, PINNED, REGISTERED: a bit for each device
  bool touched = false;           // MANAGED: a kernel has been given it
  bool on_host() const;
};
using Blocks = std::map<u64, shared_ptr<Block>>;

// A device and its primary context, which is the only context there is.
struct Device {
  int ordinal = 0, retained = 0;
  u64 resets = 0, used = 0;
  unsigned peers = 0;  // the devices whose cuMemAlloc memory this one may access
  unsigned connections = 0;  // those that it has ever shared memory with, either way
  Result error = SUCCESS;
  u64 limits[3] = {1024, MiB, 8 * MiB};  // stack, printf, heap
  Ranges small;                          // the unused parts of pages that small blocks share
  shared_ptr<Stream> legacy;
  std::vector<shared_ptr<Stream>> streams;
  u64 default_pool = 0;
  unsigned bit() const { return 1u << ordinal; }
  bool concurrent_managed() const;
};

// Globals are never destroyed, because other threads may still be in the driver at exit.
template <class T> T& forever() { return *new T(); }
inline auto& config = forever<Config>();
inline auto& mutex = forever<std::mutex>();
inline Device* const devices = new Device[8];
// Stream-ordered memory has two lives: `owned` as the calls are made, `live` as the streams run.
inline auto &owned = forever<Blocks>(), &live = forever<Blocks>();

// Ends the current call with `error` unless `ok`.
void require(bool ok, Result error = INVALID_VALUE, const char* file = __builtin_FILE(),
             int line = __builtin_LINE());

struct Unlocked {
  Unlocked() { mutex.unlock(); }
  ~Unlocked() { mutex.lock(); }
};

// Handles are numbers that are never reused, so a stale one is always caught. One that is given a
// context dies with it.
inline u64 last_handle = 0x1000;
template <class T, Result unknown = INVALID_HANDLE> struct Handles {
  struct Item { shared_ptr<T> object; Device* context; u64 resets; };
  std::map<u64, Item> items;
  u64 add(shared_ptr<T> object, Device* context = nullptr) {
    items[last_handle += 16] = {object, context, context ? context->resets : 0};
    return last_handle;
  }
  shared_ptr<T> at(u64 handle) {
    auto it = items.find(handle);
    require(it != items.end(), unknown);
    Item& item = it->second;
    require(!item.context || item.context->resets == item.resets, CONTEXT_IS_DESTROYED);
    return item.object;
  }
  shared_ptr<T> remove(u64 handle) {
    auto object = at(handle);
    items.erase(handle);
    return object;
  }
};

// contexts.cpp
struct Location { int type, id; };
struct Properties { int type, handle_types; Location location; };  // a pool's or a VMM handle's
struct Access { Location location; int flags; };
Device& device_at(int ordinal);
Device& device_at(Location location);
Device& context_at(Device* handle);
Device& current();
void change_access(unsigned& mask, Device& owner, const Access* changes, size_t count);

// streams.cpp
struct Operation {
  std::function<void()> run;
  std::vector<Mark> after;
};
struct Stream {
  Device* device;
  bool blocking;  // whether it is ordered with the legacy stream
  std::deque<Operation> waiting;
  u64 queued = 0, finished = 0, last_use = 0, asked = 0, wanted = 0;
  bool running = false, has_worker = false;
  enum { IDLE, CAPTURING, INVALIDATED } capture = IDLE;
  bool is_relaxed = false;
};
inline bool Mark::done() const { return !stream || stream->finished >= count; }
shared_ptr<Stream> stream_at(u64 handle);
Mark enqueue(shared_ptr<Stream> stream, std::function<void()> run, Mark after = {});
void finish(Mark mark);
void finish(Device& device);
void finish_all();
void forbid_in_capture(Device& device, bool unless_relaxed = false);
void check(Device& device);
void fault(Device& device, Result error, const string& what, u64 address);

// memory.cpp
u64 map_zeros(u64 start, u64 nbytes);
bool is_driver_address(u64 address);
u64 take_addresses(u64 nbytes);
void retire_addresses(u64 start, u64 nbytes);
u64 take_memory(Device& device, u64 nbytes);
void return_memory(Device& device, u64 start, u64 nbytes);
u64 take_pinned(u64 nbytes);
void return_pinned(u64 start, u64 nbytes);
void scrub(u64 start, u64 nbytes);
shared_ptr<Block> block_at(Blocks& blocks, u64 address);
shared_ptr<Block> disown(u64 start, std::initializer_list<Kind> kinds);
bool any_owned(u64 start, u64 nbytes);
void add_block(Block block);
void release(const Block& block);
void release_context_memory(Device& device);

// pools.cpp
unsigned pool_access(const Pool& pool);
void free_pooled_now(shared_ptr<Block> block);
void settle_pools();

// kernels.cpp
bool accessible(const Block& block, Device& device);
void resize_heap(Device& device, u64 nbytes);
void release_heap(Device& device);

// entry.cpp
enum Needs { NOTHING, INIT, CONTEXT };
void admit(const char* call, Needs needs);
bool register_call(const char* name, void* address);

template <auto body, const char* name, Needs needs> struct Entry;
template <class... A, void (*body)(A...), const char* name, Needs needs>
struct Entry<body, name, needs> {
  static Result call(A... arguments) try {
    admit(name, needs);
    std::lock_guard lock(mutex);
    if (needs == CONTEXT) check(current());
    body(arguments...);
    return SUCCESS;
  } catch (Result error) {
    return error;
  }
};

// Defines a driver call, whose body throws a Result to fail. An ifunc exports the wrapped body
// under the call's name without spelling out its parameters again.
#define API(name, needs, ...)                                                                   \
  static void name##_body(__VA_ARGS__);                                                         \
  static constexpr char name##_text[] = #name;                                                  \
  extern "C" void* name##_find() { return (void*)Entry<name##_body, name##_text, needs>::call; } \
  extern "C" __attribute__((visibility("default"), ifunc(#name "_find"))) void name();          \
  static bool name##_registered = register_call(#name, name##_find());                          \
  static void name##_body(__VA_ARGS__)
}  // namespace standin
