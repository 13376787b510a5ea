// The allocators that can serve a program's cuMemAlloc. They know nothing of streams: a block that
// they give is ready for any, and one that they get back is used by none.
#pragma once
#include <dlfcn.h>

#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

#include "best_fit.h"
#include "pluggable.h"
#include "size_bins.h"
#include "spec.h"

namespace front {
// Serves the context that is current when it is made, and in each call.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual int allocate(u64 nbytes, u64* start) = 0;
  virtual int free(u64 start, u64 nbytes) = 0;
  virtual void trim() {}
  // When it has no room, that may be only because it takes more than it is asked for.
  virtual bool rounds_up() const { return true; }
  // What it holds and could give to a new block.
  virtual u64 spare_bytes() { return 0; }
  // The address is in its own memory, which the driver must not be asked to free.
  virtual bool holds(u64) { return false; }
  // Makes its memory reachable for a device that has enabled peer access.
  virtual int open_to(int) { return SUCCESS; }
  // Its context is gone, and these blocks with it. Gives back the memory that outlives a context,
  // and returns false if that needs another context first.
  virtual bool abandon(const std::vector<u64>&) { return true; }
};

inline void check(int code, const std::string& doing) {
  if (code) throw std::runtime_error(doing + " gave CUDA error " + std::to_string(code));
}

inline void* new_stream() {
  constexpr unsigned NON_BLOCKING = 1;
  void* stream = nullptr;
  check(DRIVER(cuStreamCreate)(&stream, NON_BLOCKING), "cuStreamCreate");
  return stream;
}

class BestFit : public Backend {
 public:
  explicit BestFit(allocators::best_fit::Options options) : pool_(options) {}
  // It goes after its context, once no other thread is in a call of it.
  ~BestFit() override { pool_.abandon_context(); }

  int allocate(u64 nbytes, u64* start) override {
    void* block;
    int code = pool_.allocate_status(nbytes, pool_.no_stream(), &block);
    return *start = reinterpret_cast<u64>(block), code;
  }
  int free(u64 start, u64) override {
    return pool_.free_status(reinterpret_cast<void*>(start), pool_.no_stream());
  }
  void trim() override { pool_.trim_status(); }
  u64 spare_bytes() override { return pool_.spare_bytes(); }
  bool holds(u64 address) override { return pool_.holds(address); }
  int open_to(int device) override try {
    return pool_.open_to(device), SUCCESS;
  } catch (const allocators::DriverError& error) {
    return error.code;
  } catch (const std::bad_alloc&) {
    return OUT_OF_MEMORY;
  }

 private:
  allocators::BestFit pool_;
};

// Each block is a cuMemAlloc of its own, so the driver treats it as it always does.
class HostCaching : public Backend {
 public:
  explicit HostCaching(u64 limit) : limit_(limit) {}

  int allocate(u64 nbytes, u64* start) override {
    size_t bin = allocators::bin_of(nbytes);
    u64 size = allocators::size_of(bin);
    if (std::lock_guard<std::mutex> lock(mutex_); !bins_[bin].empty()) {
      *start = bins_[bin].back(), bins_[bin].pop_back(), cached_.erase(*start), nbytes_ -= size;
      return SUCCESS;
    }
    return DRIVER(cuMemAlloc_v2)(start, size);
  }

  int free(u64 start, u64 nbytes) override {
    size_t bin = allocators::bin_of(nbytes);
    u64 size = allocators::size_of(bin);
    if (std::lock_guard<std::mutex> lock(mutex_); size <= limit_ - nbytes_) {
      bins_[bin].push_back(start), cached_.insert(start), nbytes_ += size;
      return SUCCESS;
    }
    return DRIVER(cuMemFree_v2)(start);
  }

  void trim() override {
    std::set<u64> cached;
    if (std::lock_guard<std::mutex> lock(mutex_); nbytes_)
      cached.swap(cached_), bins_.clear(), nbytes_ = 0;
    for (u64 start : cached) DRIVER(cuMemFree_v2)(start);
  }

  u64 spare_bytes() override { return nbytes_; }

  bool holds(u64 address) override {
    std::lock_guard<std::mutex> lock(mutex_);
    return cached_.count(address);
  }

 private:
  const u64 limit_;
  std::atomic<u64> nbytes_{0};
  std::mutex mutex_;
  std::map<size_t, std::vector<u64>> bins_;
  std::set<u64> cached_;
};

// The driver's stream-ordered pool, on a stream that does nothing else.
class AsyncPool : public Backend {
 public:
  struct Options {
    u64 release, prime;
    int reuse[3];  // the attributes from FOLLOW_EVENT_DEPENDENCIES on
  };

  explicit AsyncPool(Options options) {
    struct {  // CUmemPoolProps
      int type = 1, handle_types = 0;
      allocators::best_fit::Location location{1, current_device()};
      u64 rest[9] = {};
    } properties;
    check(DRIVER(cuMemPoolCreate)(&pool_, &properties), "cuMemPoolCreate");
    for (int index = 0; index < 3; index++)
      set(FOLLOW_EVENT_DEPENDENCIES + index, &options.reuse[index]);
    set(RELEASE_THRESHOLD, &options.release);
    if (u64 start; options.prime) check(allocate(options.prime, &start), "priming"), free(start, 0);
  }

  int allocate(u64 nbytes, u64* start) override {
    int code = DRIVER(cuMemAllocFromPoolAsync)(start, nbytes, pool_, stream_);
    return code ? code : DRIVER(cuStreamSynchronize)(stream_);
  }
  int free(u64 start, u64) override { return DRIVER(cuMemFreeAsync)(start, stream_); }
  void trim() override {
    DRIVER(cuStreamSynchronize)(stream_), DRIVER(cuMemPoolTrimTo)(pool_, u64(0));
  }
  u64 spare_bytes() override {
    u64 reserved = get(RESERVED);
    return reserved - std::min(get(USED), reserved);
  }
  int open_to(int device) override {
    allocators::best_fit::Access access{{1, device}};
    return DRIVER(cuMemPoolSetAccess)(pool_, &access, u64(1));
  }
  bool abandon(const std::vector<u64>& blocks) override {
    if (u64 available, total; DRIVER(cuMemGetInfo_v2)(&available, &total)) return false;
    for (u64 start : blocks) DRIVER(cuMemFree_v2)(start);
    return DRIVER(cuMemPoolTrimTo)(pool_, u64(0)), DRIVER(cuMemPoolDestroy)(pool_), true;
  }

 private:
  enum Attribute { FOLLOW_EVENT_DEPENDENCIES = 1, RELEASE_THRESHOLD = 4, RESERVED = 5, USED = 7 };

  void set(int attribute, void* value) {
    check(DRIVER(cuMemPoolSetAttribute)(pool_, attribute, value), "cuMemPoolSetAttribute");
  }
  u64 get(int attribute) {
    u64 value = 0;
    return DRIVER(cuMemPoolGetAttribute)(pool_, attribute, &value), value;
  }

  void *stream_ = new_stream(), *pool_ = nullptr;
};

// A library with the signatures of PyTorch's pluggable allocators.
class Plugin : public Backend {
 public:
  Plugin(const std::string& path, const std::string& allocate, const std::string& free) {
    static std::set<int>& devices = *new std::set<int>;
    if (!devices.insert(device_).second)
      throw std::runtime_error("a plugin knows one context of a device, and this is another");
    void* library = dlopen(path.c_str(), RTLD_NOW);
    if (!library || !(allocate_ = size_t(real_dlsym(library, allocate.c_str()))) ||
        !(free_ = size_t(real_dlsym(library, free.c_str()))))
      throw std::runtime_error(dlerror());
  }

  int allocate(u64 nbytes, u64* start) override {
    void* block = nullptr;
    if (int code = guarded_allocate(allocate_, nbytes, device_, stream_, &block))
      return named(code);
    // Registered after the plugin's own destructors, and so run before them.
    [[maybe_unused]] static int once = std::atexit([] { is_destroyed_ = true; });
    if ((*start = reinterpret_cast<u64>(block)) % 256 == 0)
      return DRIVER(cuStreamSynchronize)(stream_);
    SAY_ONCE("the plugin's blocks lack the 256-byte alignment that cudaMalloc promises");
    return free(*start, nbytes), NOT_SUPPORTED;
  }

  int free(u64 start, u64 nbytes) override {
    if (is_destroyed_) return SUCCESS;
    return named(guarded_free(free_, reinterpret_cast<void*>(start), nbytes, device_, stream_));
  }

  bool rounds_up() const override { return false; }

  int open_to(int) override {
    SAY_ONCE("peer access covers the plugin's blocks only if it takes them from cudaMalloc");
    return SUCCESS;
  }

 private:
  static int named(int code) {
    return code < 0 ? say(std::string("the plugin failed: ") + last_thrown()), UNKNOWN : code;
  }

  static inline std::atomic<bool> is_destroyed_{false};
  const int device_ = current_device();
  void* const stream_ = new_stream();
  size_t allocate_ = 0, free_ = 0;
};

using MakeBackend = std::function<Backend*()>;

// Reads all of a spec's settings now, so that a wrong one is refused before any call is served.
inline MakeBackend backend_for(Spec& spec) {
  if (spec.name == "best-fit") {
    using allocators::best_fit::Backing, allocators::best_fit::Options;
    auto backing = Backing(spec.choice("backing", {"auto", "mapped", "cuda-malloc"}));
    Options options{spec.bytes("chunk", Options().chunk_bytes), backing, in_driver};
    return [=] { return new BestFit(options); };
  }
  if (spec.name == "host-caching")
    return [limit = spec.bytes("limit", ~0ull)] { return new HostCaching(limit); };
  if (spec.name == "async-pool") {
    AsyncPool::Options options{spec.bytes("release", 0),
                               spec.bytes("prime", 0),
                               {spec.is_on("follow_events"), spec.is_on("opportunistic"),
                                spec.is_on("internal_dependencies")}};
    return [=] { return new AsyncPool(options); };
  }
  if (spec.name == "plugin")
    return [path = spec.text("path", ""), allocate = spec.text("alloc", "allocate"),
            free = spec.text("free_function", "deallocate")] {
      return new Plugin(path, allocate, free);
    };
  throw std::invalid_argument("there is no allocator " + spec.name);
}
}  // namespace front
