// Serves cuMemAlloc and cuMemFree from a backend for each context, and keeps what a program may
// rely on: above all, that no block is given out while work on the GPU may still use it.
#pragma once
#include <pthread.h>

#include <deque>
#include <optional>
#include <utility>

#include "backends.h"
#include "log.h"

namespace front {
struct Pool;
struct Block {
  std::shared_ptr<Pool> pool;
  u64 start, nbytes, serial;
  bool is_freed = false;  // by the program, but it is not yet back in the backend
};

struct Pool {
  void* context;
  int device;
  std::unique_ptr<Backend> backend;  // null if it could not start

  // A freed block is reused once its event has passed. One with no event waits for the context.
  struct Freed {
    u64 start, nbytes;
    void* event;
  };
  std::deque<Freed> freed = {}, without_event = {};
  std::vector<void*> spare_events = {};
};

// While it lives, this thread's calls are a backend's own, and go straight to the driver.
struct Inside {
  static inline thread_local bool is;
  const bool was = std::exchange(is, true);
  ~Inside() { is = was; }
};

class Server {
 public:
  // Null if no allocator was asked for, or in a backend's own call.
  static Server* get() {
    static Server* server = environment().allocator.empty() ? nullptr : start();
    return Inside::is ? nullptr : server;
  }

  // Each of the next three returns nothing for a call that is left to the driver.
  std::optional<int> allocate(u64* start, u64 nbytes) {
    Inside inside;
    Captures captures(*this);
    if (has_unknown_calls || !start || !nbytes || nbytes >> 46) return {};
    if (captures.any) return allocate_in_capture(start, nbytes);
    std::shared_ptr<Pool> pool = current_pool();
    if (!pool) return {};
    collect(*pool, nbytes);
    u64 found;
    int code = pool->backend->allocate(nbytes, &found);
    if (code == OUT_OF_MEMORY && empty_caches_of(pool->device))
      code = pool->backend->allocate(nbytes, &found);
    if (code == OUT_OF_MEMORY && pool->backend->rounds_up()) return {};  // the driver may fit it
    if (code) return code;
    Log::count(&Header::served);
    Lock lock(mutex_);
    blocks_[*start = found] = {pool, found, nbytes, ++served_};
    return SUCCESS;
  }

  std::optional<int> free(u64 start) {
    Inside inside;
    Captures captures(*this);
    std::optional<Block> block = take(start);
    if (!block) return refuse_if_held(start);
    Pool& pool = *block->pool;
    if (!captures.any && current_context() != pool.context) DRIVER(cuCtxSynchronize)();
    InContext entered(pool.context);
    if (int code = captures.any && !defers_ ? wait_as_the_driver_does() : SUCCESS)
      return put_back(start), code;
    void* event = defers_ && !captures.any ? event_after_all_work(pool) : nullptr;
    queue(pool, {start, block->nbytes, event});
    if (!event) return captures.any ? SUCCESS : drain(pool);
    for (Pool::Freed earlier : taken(pool.without_event))  // as a capture has left them
      earlier.event = event_after_all_work(pool), queue(pool, earlier);
    return SUCCESS;
  }

  std::optional<int> free_on_stream(u64 start, u64 stream) {
    Inside inside;
    if (find(start) && is_capturing(stream))
      return INVALID_VALUE;  // a graph frees only a graph's blocks
    std::optional<Block> block = take(start);
    if (!block) return refuse_if_held(start);
    Pool& pool = *block->pool;
    void* event = current_context() == pool.context ? new_event(pool) : nullptr;
    if (event && !DRIVER(cuEventRecord)(event, stream))
      return queue(pool, {start, block->nbytes, event}), SUCCESS;
    if (event) recycle(pool, event);
    if (int code = DRIVER(cuStreamSynchronize)(stream))  // one of another context
      return put_back(start), code;
    InContext entered(pool.context);
    return give_back(pool, {start, block->nbytes, nullptr});
  }

  // The live block that holds an address.
  std::optional<Block> find(u64 address) {
    Lock lock(mutex_);
    auto above = blocks_.upper_bound(address);
    if (above == blocks_.begin()) return {};
    const Block& block = std::prev(above)->second;
    if (block.is_freed || address - block.start >= block.nbytes) return {};
    return block;
  }

  // Gives back all unused memory, and returns whether a failed call is worth another try.
  bool empty_caches() {
    Inside inside;
    Captures captures(*this);
    return !captures.any && empty_caches_of({});
  }

  // What the current device's pools hold, and the program has a right to.
  u64 spare_bytes() {
    Inside inside;
    Captures captures(*this);
    if (!captures.any) bury_the_dead();
    u64 nbytes = 0;
    for (auto& pool : pools_of(current_device())) {
      if (!captures.any) {
        InContext entered(pool->context);
        collect(*pool, ~0ull);
      }
      nbytes += pool->backend->spare_bytes();
      Lock lock(mutex_);
      for (auto& freed : pool->freed) nbytes += freed.nbytes;
      for (auto& freed : pool->without_event) nbytes += freed.nbytes;
    }
    return nbytes;
  }

  // Says that the current context can now reach the memory of `owner`.
  int add_peer(void* owner) {
    Inside inside;
    std::lock_guard<std::mutex> starting(starting_mutex_);
    Peer peer{owner, current_context(), current_device()};
    if (Lock lock(mutex_); true) peers_.push_back(peer);
    for (auto& pool : pools_of({}))
      if (int code = pool->context == owner ? pool->backend->open_to(peer.device) : SUCCESS) {
        refuse("peer access to " + spec_ + "'s memory failed with CUDA error " +
               std::to_string(code));
        return code;
      }
    return SUCCESS;
  }

  // A green context's memory outlives it, so its calls are left to the driver.
  void leave_alone(void* context) {
    Lock lock(mutex_);
    pools_[context] = std::make_shared<Pool>(Pool{context, -1, nullptr});
  }

  // Says that a context has been destroyed, and all its blocks with it.
  void forget(void* context) {
    Inside inside;
    if (Lock lock(mutex_); true) {
      erase_if(captures_, [&](auto& each) { return each.second == context; });
      erase_if(peers_,
               [&](Peer& each) { return each.owner == context || each.context == context; });
      auto found = pools_.extract(context);
      if (!found || !found.mapped()->backend) return;
      auto& [pool, starts] = dead_.emplace_back(found.mapped(), std::vector<u64>());
      for (auto& [start, block] : blocks_)
        if (block.pool == pool) starts.push_back(start);
      for (u64 start : starts) blocks_.erase(start);
    }
    bury_the_dead();
  }

  // Waiting for a context, or asking about its events, would break a capture in it.
  template <class Begin>
  int begin_capture(u64 stream, Begin begin) {
    pthread_rwlock_wrlock(&capture_lock_);
    int code = begin();
    if (Lock lock(mutex_); !code) captures_[stream] = current_context();
    pthread_rwlock_unlock(&capture_lock_);
    return code;
  }

  void end_capture(u64 stream) {
    Lock lock(mutex_);
    captures_.erase(stream);
  }

  // Explains a call that fails under this allocator, and would not under the driver's.
  void refuse(const std::string& cause) {
    Log::count(&Header::refused);
    if (Lock lock(mutex_); !said_.insert(cause).second) return;
    say(cause + "; use `-a host-caching`, whose blocks are the driver's own");
  }

  const std::string& spec() const { return spec_; }
  bool has_served() const { return served_; }

 private:
  using Lock = std::lock_guard<std::mutex>;
  struct Peer {
    void *owner, *context;
    int device;
  };

  // No capture begins while it lives.
  struct Captures {
    explicit Captures(Server& server) : lock(&server.capture_lock_) {
      pthread_rwlock_rdlock(lock);
      Lock state(server.mutex_);
      any = !server.captures_.empty();
    }
    ~Captures() { pthread_rwlock_unlock(lock); }
    pthread_rwlock_t* lock;
    bool any;
  };

  explicit Server(Spec spec)
      : defers_(spec.choice("free", {"waiting", "deferred"})), make_(backend_for(spec)) {
    spec.finish();
  }

  // Going on would let the user believe that the allocator is on.
  static Server* start() try {
    return new Server(Spec(environment().allocator));
  } catch (const std::invalid_argument& error) {
    say(std::string("ALLOCBENCH_ALLOCATOR is wrong: ") + error.what() +
        "; `allocbench exec --print-env` writes it");
    _exit(2);
  }

  template <class Container, class Test>
  static void erase_if(Container& items, Test test) {
    for (auto at = items.begin(); at != items.end();)
      at = test(*at) ? items.erase(at) : std::next(at);
  }

  std::shared_ptr<Pool> known_pool(void* context) {
    Lock lock(mutex_);
    auto found = pools_.find(context);
    return found == pools_.end() ? nullptr : found->second;
  }

  std::shared_ptr<Pool> current_pool() {
    void* context = current_context();
    std::shared_ptr<Pool> pool = known_pool(context);
    if (!pool && context) pool = start_pool(context);
    return pool && pool->backend ? pool : nullptr;
  }

  std::shared_ptr<Pool> start_pool(void* context) {
    // The runtime makes a context afresh when the driver's own call says that it is destroyed.
    if (u64 available, total; DRIVER(cuMemGetInfo_v2)(&available, &total)) return nullptr;
    bury_the_dead();
    std::lock_guard<std::mutex> starting(starting_mutex_);
    if (auto pool = known_pool(context)) return pool;
    auto pool = std::make_shared<Pool>(Pool{context, current_device(), nullptr});
    try {
      std::unique_ptr<Backend> backend(make_());
      for (Peer peer : peers_of(context))
        check(backend->open_to(peer.device), "opening it to a peer");
      pool->backend = std::move(backend);
    } catch (const std::exception& error) {
      Log::count(&Header::refused);
      say(spec_ + " is not on for device " + std::to_string(pool->device) +
          ", which keeps the driver's allocator: " + error.what());
    }
    Lock lock(mutex_);
    return pools_[context] = pool;
  }

  void bury_the_dead() {
    decltype(dead_) dead;
    if (Lock lock(mutex_); true) dead.swap(dead_);
    erase_if(dead, [](auto& each) { return each.first->backend->abandon(each.second); });
    Lock lock(mutex_);
    dead_.insert(dead_.end(), dead.begin(), dead.end());
  }

  std::vector<std::shared_ptr<Pool>> pools_of(std::optional<int> device) {
    std::vector<std::shared_ptr<Pool>> found;
    Lock lock(mutex_);
    for (auto& [context, pool] : pools_)
      if (pool->backend && pool->device == device.value_or(pool->device)) found.push_back(pool);
    return found;
  }

  std::vector<Peer> peers_of(void* owner) {
    std::vector<Peer> found;
    Lock lock(mutex_);
    for (Peer peer : peers_)
      if (peer.owner == owner) found.push_back(peer);
    return found;
  }

  std::optional<Block> take(u64 start) {
    Lock lock(mutex_);
    auto found = blocks_.find(start);
    if (found == blocks_.end() || std::exchange(found->second.is_freed, true)) return {};
    return found->second;
  }

  // A free that fails leaves the block to the program.
  void put_back(u64 start) {
    Lock lock(mutex_);
    if (auto found = blocks_.find(start); found != blocks_.end()) found->second.is_freed = false;
  }

  // A second free of a block, or one of a pointer into it, must not reach the driver.
  std::optional<int> refuse_if_held(u64 address) {
    if (Lock lock(mutex_); blocks_.count(address)) return INVALID_VALUE;
    for (auto& pool : pools_of({}))
      if (pool->backend->holds(address)) return INVALID_VALUE;
    return {};
  }

  void queue(Pool& pool, Pool::Freed freed) {
    Lock lock(mutex_);
    (freed.event ? pool.freed : pool.without_event).push_back(freed);
  }

  std::vector<Pool::Freed> taken(std::deque<Pool::Freed>& list) {
    Lock lock(mutex_);
    std::vector<Pool::Freed> all(list.begin(), list.end());
    return list.clear(), all;
  }

  void recycle(Pool& pool, void* event) {
    Lock lock(mutex_);
    pool.spare_events.push_back(event);
  }

  void* new_event(Pool& pool) {
    void* event = nullptr;
    if (Lock lock(mutex_); !pool.spare_events.empty())
      return event = pool.spare_events.back(), pool.spare_events.pop_back(), event;
    return DRIVER(cuEventCreate)(&event, allocators::best_fit::EVENT_DISABLE_TIMING) ? nullptr
                                                                                     : event;
  }

  // Null where no event can cover all the work that may use the pool's memory.
  void* event_after_all_work(Pool& pool) {
    if (!peers_of(pool.context).empty()) {
      SAY_ONCE("frees wait although free=deferred, because another GPU has peer access");
    } else if (void* event = new_event(pool)) {
      int code = DRIVER(cuCtxRecordEvent)(pool.context, event);
      if (!code) return event;
      recycle(pool, event);
      if (code == NOT_SUPPORTED)
        SAY_ONCE("frees wait, as free=deferred needs a driver for CUDA 12.5");
    }
    return nullptr;
  }

  // During a capture only the driver knows what may be waited for, and which calls are allowed.
  static int wait_as_the_driver_does() {
    u64 start;
    int code = DRIVER(cuMemAlloc_v2)(&start, u64(1));
    return code == OUT_OF_MEMORY ? SUCCESS : code ? code : DRIVER(cuMemFree_v2)(start);
  }

  // A capture that allows the driver's allocation also allows us to give back idle memory.
  int allocate_in_capture(u64* start, u64 nbytes) {
    int code = DRIVER(cuMemAlloc_v2)(start, nbytes);
    if (code != OUT_OF_MEMORY) return code;
    for (auto& pool : pools_of(current_device())) {
      InContext entered(pool->context);
      collect(*pool, ~0ull), pool->backend->trim();
    }
    return DRIVER(cuMemAlloc_v2)(start, nbytes);
  }

  int give_back(Pool& pool, const Pool::Freed& freed) {
    if (freed.event) recycle(pool, freed.event);
    if (Lock lock(mutex_); true) blocks_.erase(freed.start);
    return pool.backend->free(freed.start, freed.nbytes);
  }

  // Gives the backend the freed blocks whose work is done, and never waits. It stops after a few
  // if they cover `nbytes`, so that no single call pays for a whole model that was unloaded.
  void collect(Pool& pool, u64 nbytes) {
    constexpr u64 FEW = 4;
    u64 blocks = 0, collected = 0;
    for (Pool::Freed freed; blocks++ < FEW || collected < nbytes; give_back(pool, freed)) {
      Lock lock(mutex_);
      if (pool.freed.empty() || DRIVER(cuEventQuery)(pool.freed.front().event)) return;
      freed = pool.freed.front(), collected += freed.nbytes, pool.freed.pop_front();
    }
  }

  // Waits for the context and its peers, and gives the backend every block freed before that.
  int drain(Pool& pool) {
    std::vector<Pool::Freed> all = taken(pool.without_event);
    for (const auto& freed : taken(pool.freed)) all.push_back(freed);
    int code = DRIVER(cuCtxSynchronize)();
    for (Peer peer : peers_of(pool.context))
      if (InContext entered(peer.context); !code) code = DRIVER(cuCtxSynchronize)();
    if (code) return code;  // the blocks are lost, as the context is
    for (const auto& freed : all)
      if (int failed = give_back(pool, freed)) code = failed;
    return code;
  }

  bool empty_caches_of(std::optional<int> device) {
    bury_the_dead();
    auto pools = pools_of(device);
    for (auto& pool : pools)
      if (InContext entered(pool->context); !drain(*pool)) pool->backend->trim();
    return !pools.empty();
  }

  const std::string spec_ = environment().allocator;
  const bool defers_;
  const MakeBackend make_;

  // Locks are taken in this order.
  pthread_rwlock_t capture_lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  std::mutex starting_mutex_;
  std::mutex mutex_;  // guards the rest, and each pool's lists

  std::map<void*, std::shared_ptr<Pool>> pools_;  // by context
  std::vector<std::pair<std::shared_ptr<Pool>, std::vector<u64>>> dead_;
  std::map<u64, Block> blocks_;
  std::map<u64, void*> captures_;  // the context of each capturing stream
  std::vector<Peer> peers_;
  std::set<std::string> said_;
  std::atomic<u64> served_{0};
};
}  // namespace front
