// best-fit: a CUDA allocator that splits and merges blocks in one reserved range of addresses.
//
//   allocators::BestFit pool;                     // for the context that is current
//   void* block = pool.allocate(nbytes, stream);  // ready for work on that stream
//   pool.free(block, stream);                     // on a stream ordered after its last use
//   pool.forget(stream);                          // before the stream is destroyed
//
// Any thread may call it, but like CUDA itself no stream's host function may. It needs C++17 and
// -ldl, and no CUDA headers. A call that finds its memory mapped takes constant time and doesn't
// enter the driver. Its blocks have no IPC handles, and a block that a graph uses must stay
// allocated for as long as the graph is launched.
#pragma once
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

namespace allocators {

// A driver call failed for another reason than a lack of memory.
struct DriverError : std::runtime_error {
  DriverError(const std::string& doing, int code)
      : std::runtime_error("best-fit: " + doing + ": CUDA error " + std::to_string(code)),
        code(code) {}
  int code;  // a CUresult
};

namespace best_fit {
using u64 = std::uint64_t;
enum Result {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_FOUND = 500,
  UNSUPPORTED = 801
};

constexpr u64 ALIGNMENT = 512;  // as cudaMalloc's, which textures rely on
constexpr u64 PAGE = 2 << 20;   // the unit in which cudaMalloc takes memory

constexpr u64 round_up(u64 n, u64 unit) { return (n + unit - 1) / unit * unit; }

// CUmemLocation, CUmemAllocationProp and CUmemAccessDesc, for memory of a device.
struct Location {
  int type = 1, device = 0;
};
struct Properties {
  int type = 1, handle_types = 0;
  Location location;
  void* windows_only = nullptr;
  unsigned char compression = 0, rdma = 0, reserved[6] = {};
};
struct Access {
  Location location;
  int read_write = 3;
};

// Gives the address of a driver function by its exported name, or null.
using Lookup = void* (*)(const char* name);

inline void* in_loaded_driver(const char* name) {
  static void* library = dlopen("libcuda.so.1", RTLD_NOW);
  return library ? dlsym(library, name) : nullptr;
}

// A driver function. One that the driver lacks answers that it is not supported.
template <class... Arguments>
struct Call {
  Call(Lookup find, const char* name)
      : address(reinterpret_cast<int (*)(Arguments...)>(find(name))) {}
  int operator()(Arguments... arguments) const {
    return address ? address(arguments...) : UNSUPPORTED;
  }
  int (*address)(Arguments...);
};

struct Driver {
  Lookup find;
  Call<void**> current_context{find, "cuCtxGetCurrent"}, pop{find, "cuCtxPopCurrent_v2"};
  Call<void*> push{find, "cuCtxPushCurrent_v2"};
  Call<> synchronize{find, "cuCtxSynchronize"};
  Call<int*> current_device{find, "cuCtxGetDevice"};
  Call<int*, int, int> attribute{find, "cuDeviceGetAttribute"};
  Call<u64*, u64*> memory_info{find, "cuMemGetInfo_v2"};
  Call<u64*, u64> allocate{find, "cuMemAlloc_v2"};
  Call<u64> free{find, "cuMemFree_v2"}, release{find, "cuMemRelease"};
  Call<u64*, const Properties*, int> granularity{find, "cuMemGetAllocationGranularity"};
  Call<u64*, u64, u64, u64, u64> reserve{find, "cuMemAddressReserve"};
  Call<u64, u64> unreserve{find, "cuMemAddressFree"}, unmap{find, "cuMemUnmap"};
  Call<u64*, u64, const Properties*, u64> create{find, "cuMemCreate"};
  Call<u64, u64, u64, u64, u64> map{find, "cuMemMap"};
  Call<u64, u64, const Access*, u64> set_access{find, "cuMemSetAccess"};
  Call<void*> query_stream{find, "cuStreamQuery"}, wait_for_stream{find, "cuStreamSynchronize"};
  Call<void*, int*> is_capturing{find, "cuStreamIsCapturing"};
  Call<void**, unsigned> create_event{find, "cuEventCreate"};
  Call<void*, void*> record_event{find, "cuEventRecord"};
  Call<void*> query_event{find, "cuEventQuery"}, destroy_event{find, "cuEventDestroy_v2"};
};
constexpr unsigned EVENT_DISABLE_TIMING = 2;

// Makes a context current for a scope.
class Entered {
 public:
  Entered(const Driver& driver, void* context) : driver_(driver), failed_(driver.push(context)) {}
  Entered(const Entered&) = delete;
  ~Entered() {
    void* popped;
    if (!failed_) driver_.pop(&popped);
  }

 private:
  const Driver& driver_;
  int failed_;
};

struct Shelf;
struct Block {
  u64 start = 0, nbytes = 0;
  Block *below = nullptr, *above = nullptr;    // its neighbours in memory
  Block *previous = nullptr, *next = nullptr;  // in its bin; a live block's `next` is in its bucket
  Shelf* shelf = nullptr;                      // null while it is live
  u64 number = 0;                              // of the last free on that shelf that went into it
  u64 end() const { return start + nbytes; }
};

// Free blocks by size, in two levels of bitmaps, as in TLSF (Masmano and others, 2004).
class Bins {
 public:
  bool empty() const { return !rows_; }

  void add(Block* block) {
    unsigned bin = bin_of(block->nbytes);
    block->previous = nullptr, block->next = heads_[bin];
    if (block->next) block->next->previous = block;
    heads_[bin] = block;
    columns_[bin / 64] |= 1ull << bin % 64, rows_ |= 1ull << bin / 64;
  }

  void remove(Block* block) {
    if (block->next) block->next->previous = block->previous;
    if (block->previous) {
      block->previous->next = block->next;
    } else if (unsigned bin = bin_of(block->nbytes); !(heads_[bin] = block->next)) {
      if (!(columns_[bin / 64] &= ~(1ull << bin % 64))) rows_ &= ~(1ull << bin / 64);
    }
  }

  // The smallest block that fits, to within a bin's width of 1/64; or null. TLSF skips the
  // request's own bin, but programs ask for the same sizes again, so its first blocks are tried.
  Block* find(u64 nbytes) const {
    unsigned bin = bin_of(nbytes), tries = 8;
    Block* best = nullptr;
    for (Block* block = heads_[bin]; block && tries--; block = block->next) {
      if (block->nbytes == nbytes) return block;
      if (block->nbytes > nbytes && (!best || block->nbytes < best->nbytes)) best = block;
    }
    return best ? best : first_from(bin + 1);
  }

  // Every block of at least this size, and perhaps a few that are smaller.
  std::vector<Block*> from(u64 nbytes) const {
    std::vector<Block*> found;
    for (Block* head = first_from(bin_of(nbytes)); head;
         head = first_from(bin_of(head->nbytes) + 1))
      for (Block* block = head; block; block = block->next) found.push_back(block);
    return found;
  }

  static constexpr u64 LARGEST = 1ull << 46;

 private:
  static unsigned bin_of(u64 nbytes) {
    u64 units = nbytes / ALIGNMENT;
    unsigned shift = 57 - __builtin_clzll(units | 64);  // leaves seven bits
    return shift * 64 + unsigned(units >> shift);
  }

  Block* first_from(unsigned bin) const {
    unsigned row = bin / 64;
    u64 columns = columns_[row] & ~0ull << bin % 64;
    if (!columns) {
      u64 rows = rows_ & ~1ull << row;
      if (!rows) return nullptr;
      columns = columns_[row = __builtin_ctzll(rows)];
    }
    return heads_[row * 64 + __builtin_ctzll(columns)];
  }

  static constexpr unsigned ROWS = 33;  // the bin of LARGEST is the first of the last row
  u64 rows_ = 0, columns_[ROWS] = {};
  Block* heads_[ROWS * 64] = {};
};

// The blocks that one stream has freed. That stream may have them again at once, and the others
// when it has got past the free. The frees are numbered, so that one event covers many.
struct Shelf {
  Bins bins;
  void *stream = nullptr, *event = nullptr;
  u64 freed = 0;     // the number of the latest free
  u64 recorded = 0;  // the event comes after the frees up to this one
  u64 passed = 0;    // the stream has passed the frees up to this one
};

// Live blocks by address.
class LiveBlocks {
 public:
  void add(Block* block) {
    if (++count_ > buckets_.size()) grow();
    link(block);
  }

  Block* remove(u64 start) {
    Block** at = &bucket(start);
    while (*at && (*at)->start != start) at = &(*at)->next;
    Block* block = *at;
    if (block) *at = block->next, count_--;
    return block;
  }

 private:
  // Fibonacci hashing: the factor is 2^64 over the golden ratio.
  Block*& bucket(u64 start) { return buckets_[start / ALIGNMENT * 0x9e3779b97f4a7c15 >> shift_]; }
  void link(Block* block) { block->next = bucket(block->start), bucket(block->start) = block; }

  void grow() {
    std::vector<Block*> old(buckets_.size() * 2);
    old.swap(buckets_), shift_--;
    for (Block* block : old)
      for (Block* next; block; block = next) next = block->next, link(block);
  }

  std::vector<Block*> buckets_ = std::vector<Block*>(1024);
  unsigned shift_ = 64 - 10;
  size_t count_ = 0;
};

// Decides where blocks go, and knows nothing of CUDA. Its memory is a range that is used from the
// bottom up, or else separate segments.
class Heap {
 public:
  Shelf idle;  // blocks that no stream uses any more

  void set_range(u64 start, u64 nbytes) { start_ = start, end_ = start + nbytes; }

  // The free block that ends the used part of the range, or null. It is in no bin: by using it
  // last, a pattern of calls gets the same places however far the range has grown before.
  Block* top() const { return last_ && last_->shelf ? last_ : nullptr; }

  // Where `take_top` would put a block. `own` is the caller's shelf, if it has one.
  u64 top_start(Shelf* own) const {
    return !last_ ? start_ : open_to(last_, own) ? last_->start : last_->end();
  }

  Block* take_fit(u64 nbytes, Shelf* own) {
    Block* block = idle.bins.find(nbytes);
    if (Block* other = own ? own->bins.find(nbytes) : nullptr)
      if (!block || other->nbytes <= block->nbytes) block = other;
    if (!block) return nullptr;
    block->shelf->bins.remove(block);
    return hand_out(block, nbytes);
  }

  Block* take_top(u64 nbytes, Shelf* own) {
    u64 start = top_start(own);
    if (nbytes > end_ - start) return nullptr;
    if (!open_to(last_, own)) {
      Block* below = last_;
      last_ = new_block({start, 0, below});
      if (below) below->above = last_;
      if (below && below->shelf) file(below);
    }
    last_->nbytes = std::max(last_->nbytes, nbytes);
    return hand_out(last_, nbytes);
  }

  Block* take_segment(u64 start, u64 segment_bytes, u64 nbytes) {
    Block* block = new_block({start, segment_bytes});
    block->shelf = &idle;
    return hand_out(block, nbytes);
  }

  void drop_segment(Block* block) { idle.bins.remove(block), recycle(block); }

  // Returns false if no live block starts there.
  bool give(u64 start, Shelf& shelf) {
    Block* block = live_.remove(start);
    if (!block) return false;
    block->shelf = &shelf, block->number = &shelf == &idle ? 0 : ++shelf.freed;
    merge(block, &shelf);
    return true;
  }

  // Opens to all streams the blocks whose free a shelf's stream has passed. They also merge with
  // the blocks of `taker`, which is looking for room.
  void open(Shelf& shelf, Shelf* taker) {
    std::vector<Block*> blocks = shelf.bins.from(0);
    if (top() && top()->shelf == &shelf) blocks.push_back(top());
    for (Block* block : blocks) {
      if (block->number > shelf.passed) continue;
      unfile(block);
      block->shelf = &idle, block->number = 0;
      merge(block, taker);
    }
  }

  bool holds_any(const Shelf& shelf) const {
    return !shelf.bins.empty() || (last_ && last_->shelf == &shelf);
  }

 private:
  bool open_to(const Block* block, const Shelf* own) const {
    return block && block->shelf && (block->shelf == &idle || block->shelf == own);
  }

  void file(Block* block) {
    if (block != last_) block->shelf->bins.add(block);
  }

  void unfile(Block* block) {
    if (block != last_) block->shelf->bins.remove(block);
  }

  Block* hand_out(Block* block, u64 nbytes) {
    if (block->nbytes > nbytes) {
      Block* rest = new_block(*block);
      rest->start += nbytes, rest->nbytes -= nbytes, rest->below = block;
      if (rest->above) rest->above->below = rest;
      block->above = rest, block->nbytes = nbytes;
      if (last_ == block) last_ = rest;
      file(rest);
    }
    block->shelf = nullptr;
    live_.add(block);
    return block;
  }

  // Joins a block that is in no bin with the neighbours that `own` may use, and files the result.
  void merge(Block* block, Shelf* own) {
    while (open_to(block->below, own)) unfile(block = block->below), absorb_above(block);
    while (open_to(block->above, own)) unfile(block->above), absorb_above(block);
    file(block);
  }

  void absorb_above(Block* block) {
    Block* above = block->above;
    if (above->number > block->number) block->number = above->number, block->shelf = above->shelf;
    block->nbytes += above->nbytes, block->above = above->above;
    if (block->above) block->above->below = block;
    if (last_ == above) last_ = block;
    recycle(above);
  }

  Block* new_block(const Block& value) {
    if (!unused_) return &storage_.emplace_back(value);
    Block* block = unused_;
    unused_ = block->next, *block = value;
    return block;
  }

  void recycle(Block* block) { block->next = unused_, unused_ = block; }

  u64 start_ = 0, end_ = 0;
  Block *last_ = nullptr, *unused_ = nullptr;
  LiveBlocks live_;
  std::deque<Block> storage_;
};

enum class Backing { AUTO, MAPPED, CUDA_MALLOC };

struct Options {
  // Memory is taken and given back in pieces of this size. Larger ones make growing quicker, and
  // smaller ones leave less unused beside the live blocks.
  u64 chunk_bytes = 32 << 20;
  // AUTO maps chunks into a reserved range where the device can, and else carves cudaMalloc's.
  Backing backing = Backing::AUTO;
  Lookup lookup = in_loaded_driver;
};

class BestFit {
 public:
  // Stands for a stream in a call about a block that no work on the GPU uses.
  static void* no_stream() { return reinterpret_cast<void*>(~std::uintptr_t(0)); }

  // Serves the context that is current, which must outlive it. It takes no memory yet.
  explicit BestFit(Options options = {}) : driver_{options.lookup} {
    if (!driver_.current_context.address) throw DriverError("loading libcuda.so.1", NOT_FOUND);
    u64 available;
    int code = driver_.current_device(&properties_.location.device);
    if (code || (code = driver_.current_context(&context_)) ||
        (code = driver_.memory_info(&available, &total_bytes_)))
      throw DriverError("finding the current context (call cudaSetDevice first)", code);
    chunk_ = round_up(std::clamp(options.chunk_bytes, PAGE, total_bytes_), PAGE);
    access_.push_back({properties_.location});
    if (options.backing != Backing::CUDA_MALLOC) code = reserve();
    if (code && options.backing == Backing::MAPPED) throw DriverError("reserving addresses", code);
  }

  BestFit(const BestFit&) = delete;

  // Gives back all memory, that of live blocks too, so no work may still use one of those.
  ~BestFit() {
    if (context_) trim_status();
    for (size_t index = 0; index < mapped_.size(); index++)
      if (mapped_[index]) driver_.unmap(base_ + index * chunk_, chunk_);
    if (base_) driver_.unreserve(base_, mapped_.size() * chunk_);
    if (!context_) return;
    Entered entered(driver_, context_);
    for (u64 start : segments_) driver_.free(start);
  }

  // Zero bytes give the null pointer. Throws std::bad_alloc or DriverError.
  void* allocate(size_t nbytes, void* stream = nullptr) {
    void* pointer = nullptr;
    return check(allocate_status(nbytes, as_compiled(stream), &pointer), "allocating"), pointer;
  }

  void free(void* pointer, void* stream = nullptr) {
    check(free_status(pointer, as_compiled(stream)), "freeing");
  }

  // Gives back every chunk that no live block touches. It first waits for the context, if blocks
  // were freed on streams.
  void trim() { check(trim_status(), "trimming"); }

  // Waits for a stream and lets go of its handle. Call this or `trim` before destroying a stream
  // on which blocks were freed: no event is recorded on it until another stream wants them.
  void forget(void* stream) {
    Entered entered(driver_, context_);
    check(driver_.wait_for_stream(stream = as_compiled(stream)), "waiting for a stream");
    std::lock_guard<std::mutex> lock(mutex_);
    // Again, for what another thread has freed on it meanwhile. The long wait holds no lock.
    check(driver_.wait_for_stream(stream), "waiting for a stream");
    if (auto found = shelves_.find(key_of(stream)); found != shelves_.end()) retire(found);
  }

  // Lets another device use all blocks, as cudaDeviceEnablePeerAccess doesn't cover mapped memory.
  void open_to(int device) {
    std::lock_guard<std::mutex> growing(growth_mutex_);
    for (const Access& access : access_)
      if (access.location.device == device) return;
    Access access{{1, device}};
    for (size_t index = 0; index < mapped_.size(); index++)
      if (mapped_[index])
        check(driver_.set_access(base_ + index * chunk_, chunk_, &access, 1), "opening to a peer");
    access_.push_back(access);
  }

  // Says that the context has been destroyed, after which only the destructor may be called.
  void abandon_context() { context_ = nullptr; }

  bool maps() const { return base_; }
  bool in_range(u64 address) const { return address - base_ < mapped_.size() * chunk_; }
  bool holds(u64 address) {
    if (base_) return in_range(address);
    std::lock_guard<std::mutex> growing(growth_mutex_);
    return std::count(segments_.begin(), segments_.end(), address);
  }
  u64 held_bytes() const { return held_; }

  // The bytes that are held, and that one large request could have without waiting for a stream.
  u64 spare_bytes() {
    std::lock_guard<std::mutex> lock(mutex_);
    u64 nbytes = 0;
    for (Piece piece : spare_pieces()) nbytes += piece.nbytes;
    if (base_) nbytes += unused_of_top_chunk();
    return nbytes;
  }

  // The next three are the calls above for those who want a CUresult instead of an exception.
  int allocate_status(size_t nbytes, void* stream, void** pointer) noexcept try {
    *pointer = nullptr;
    if (!nbytes) return SUCCESS;
    u64 size = round_up(std::min<u64>(nbytes, Bins::LARGEST), ALIGNMENT);
    int code = place(size, stream, pointer);
    if (code != OUT_OF_MEMORY || (code = trim_status())) return code;
    if ((code = place(size, stream, pointer)) == OUT_OF_MEMORY) trim_status();
    return code;
  } catch (const std::bad_alloc&) {
    return OUT_OF_MEMORY;
  }

  int free_status(void* pointer, void* stream) noexcept try {
    if (!pointer) return SUCCESS;
    std::lock_guard<std::mutex> lock(mutex_);
    Shelf& shelf = stream == no_stream() ? heap_.idle : shelf_for(stream);
    if (!heap_.give(reinterpret_cast<u64>(pointer), shelf)) return INVALID_VALUE;
    if (!is_per_thread(stream)) return SUCCESS;
    Entered entered(driver_, context_);
    return record(shelf);  // now, since no other thread can name this stream
  } catch (const std::bad_alloc&) {
    return OUT_OF_MEMORY;
  }

  int trim_status() noexcept try {
    std::lock_guard<std::mutex> growing(growth_mutex_), lock(mutex_);
    Entered entered(driver_, context_);
    if (int code = shelves_.empty() ? SUCCESS : driver_.synchronize()) return code;
    while (!shelves_.empty()) retire(shelves_.begin());
    for (Piece piece : spare_pieces()) {
      int code = base_ ? driver_.unmap(piece.start, piece.nbytes) : driver_.free(piece.start);
      if (code) return code;
      held_ -= piece.nbytes;
      if (base_) {
        mapped_[(piece.start - base_) / chunk_] = false;
        mapped_end_ = std::min(mapped_end_, piece.start);
      } else {
        segments_.erase(std::find(segments_.begin(), segments_.end(), piece.start));
        heap_.drop_segment(piece.block);
      }
    }
    return SUCCESS;
  } catch (const std::bad_alloc&) {
    return OUT_OF_MEMORY;
  }

 private:
  using Shelves = std::unordered_map<u64, Shelf>;
  struct Piece {
    u64 start, nbytes;
    Block* block;
  };

  // Addresses cost nothing, and spare ones let a large block go above a fragmented range.
  static constexpr u64 RANGE_OVER_MEMORY = 4;
  // A request for more chunks than this first asks whether they are there to be had.
  static constexpr u64 MANY_CHUNKS = 32;
  static constexpr std::uintptr_t PER_THREAD_STREAM = 2;

  static void check(int code, const char* doing) {
    if (code == OUT_OF_MEMORY) throw std::bad_alloc();
    if (code) throw DriverError(doing, code);
  }

  static void* as_compiled(void* stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    if (!stream) return reinterpret_cast<void*>(PER_THREAD_STREAM);
#endif
    return stream;
  }

  static bool is_per_thread(void* stream) {
    return reinterpret_cast<std::uintptr_t>(stream) == PER_THREAD_STREAM;
  }

  // Each thread's default stream gets a key that no aligned handle has.
  static u64 key_of(void* stream) {
    if (!is_per_thread(stream)) return reinterpret_cast<u64>(stream);
    static std::atomic<u64> threads{0};
    static thread_local u64 key = threads++ * 4 + PER_THREAD_STREAM;
    return key;
  }

  int reserve() {
    constexpr int CAN_MAP = 102, CAN_MAP_FOR_RDMA = 110;
    int can = 0, device = properties_.location.device;
    if (driver_.attribute(&can, CAN_MAP, device) || !can) return UNSUPPORTED;
    properties_.rdma = !driver_.attribute(&can, CAN_MAP_FOR_RDMA, device) && can;
    u64 unit, base;
    if (int code = driver_.granularity(&unit, &properties_, 0)) return code;
    chunk_ = round_up(chunk_, unit);
    u64 nbytes = round_up(std::min(RANGE_OVER_MEMORY * total_bytes_, Bins::LARGEST / 2), chunk_);
    while (int code = driver_.reserve(&base, nbytes, 0, 0, 0)) {  // addresses may be short
      if (nbytes == chunk_ || (code != OUT_OF_MEMORY && code != INVALID_VALUE)) return code;
      nbytes = round_up(nbytes / 2, chunk_);
    }
    mapped_.resize(nbytes / chunk_);
    heap_.set_range(mapped_end_ = base_ = base, nbytes);
    return SUCCESS;
  }

  Shelf* shelf_of(void* stream) {
    u64 key = key_of(stream);
    if (recent_ && recent_key_ == key) return recent_;
    auto found = shelves_.find(key);
    return found == shelves_.end() ? nullptr : (recent_key_ = key, recent_ = &found->second);
  }

  Shelf& shelf_for(void* stream) {
    if (Shelf* shelf = shelf_of(stream)) return *shelf;
    Shelf& shelf = shelves_[key_of(stream)];
    shelf.stream = stream;
    return shelf;
  }

  // Opens all blocks of a shelf whose stream has passed every free, and removes the shelf.
  Shelves::iterator retire(Shelves::iterator at) {
    Shelf& shelf = at->second;
    shelf.passed = shelf.freed;
    heap_.open(shelf, nullptr);
    if (shelf.event) driver_.destroy_event(shelf.event);
    recent_ = nullptr;
    return shelves_.erase(at);
  }

  int record(Shelf& shelf) {
    int code = shelf.event ? SUCCESS : driver_.create_event(&shelf.event, EVENT_DISABLE_TIMING);
    if (!code && !(code = driver_.record_event(shelf.event, shelf.stream)))
      shelf.recorded = shelf.freed;
    return code;
  }

  // Learns how far a stream has got, and never waits. A call that fails only delays reuse.
  void poll(Shelf& shelf) {
    if (shelf.recorded > shelf.passed) {
      if (driver_.query_event(shelf.event)) return;
      shelf.passed = shelf.recorded;
    }
    int capturing = 0;
    if (shelf.passed == shelf.freed || is_per_thread(shelf.stream) ||
        driver_.is_capturing(shelf.stream, &capturing) || capturing)
      return;
    if (driver_.query_stream(shelf.stream) == SUCCESS)
      shelf.passed = shelf.freed;
    else
      record(shelf);
  }

  // Opens the blocks that other streams are done with.
  void collect(Shelf* own) {
    if (shelves_.size() == (own ? 1 : 0)) return;
    Entered entered(driver_, context_);
    for (auto at = shelves_.begin(); at != shelves_.end();) {
      Shelf& shelf = at->second;
      if (&shelf != own && heap_.holds_any(shelf)) {
        u64 before = shelf.passed;
        poll(shelf);
        if (shelf.passed > before) heap_.open(shelf, own);
      }
      bool may_be_gone = &shelf != own && is_per_thread(shelf.stream) && !heap_.holds_any(shelf);
      at = may_be_gone ? retire(at) : std::next(at);
    }
  }

  bool is_mapped(u64 start, u64 nbytes) const {
    if (!base_ || start + nbytes <= mapped_end_) return true;
    if (!in_range(start + nbytes - 1)) return false;
    auto first = mapped_.begin() + (start - base_) / chunk_;
    auto last = mapped_.begin() + (start + nbytes - 1 - base_) / chunk_ + 1;
    return std::find(first, last, false) == last;
  }

  // When nothing fits it grows instead of waiting for other streams, which would stall the caller.
  int place(u64 nbytes, void* stream, void** pointer) {
    if (nbytes > total_bytes_) return OUT_OF_MEMORY;
    std::unique_lock<std::mutex> lock(mutex_);
    Shelf* own = shelf_of(stream);
    Block* block = heap_.take_fit(nbytes, own);
    if (!block && !(base_ && is_mapped(heap_.top_start(own), nbytes))) {
      collect(own);
      block = heap_.take_fit(nbytes, own);
    }
    if (!block && !base_) return lock.unlock(), add_segment(nbytes, pointer);
    if (!block && !(block = heap_.take_top(nbytes, own))) return OUT_OF_MEMORY;
    u64 start = block->start;
    if (!is_mapped(start, nbytes)) {
      lock.unlock();  // so that other threads' calls don't wait for the driver
      if (int code = map(start, nbytes))
        return free_status(reinterpret_cast<void*>(start), stream), code;
    }
    *pointer = reinterpret_cast<void*>(start);
    return SUCCESS;
  }

  int add_segment(u64 nbytes, void** pointer) {
    std::lock_guard<std::mutex> growing(growth_mutex_);
    Entered entered(driver_, context_);
    u64 start, least = round_up(nbytes, PAGE), size = std::max(least, chunk_);
    int code = driver_.allocate(&start, size);
    if (code == OUT_OF_MEMORY && least < size) code = driver_.allocate(&start, size = least);
    if (code) return code;
    std::lock_guard<std::mutex> lock(mutex_);
    segments_.push_back(start), held_ += size;
    *pointer = reinterpret_cast<void*>(heap_.take_segment(start, size, nbytes)->start);
    return SUCCESS;
  }

  // Maps the chunks that a block touches.
  int map(u64 start, u64 nbytes) {
    std::lock_guard<std::mutex> growing(growth_mutex_);
    Entered entered(driver_, context_);
    u64 first = (start - base_) / chunk_, last = (start + nbytes - 1 - base_) / chunk_ + 1;
    u64 missing = std::count(mapped_.begin() + first, mapped_.begin() + last, false);
    u64 available, total;
    if (missing > MANY_CHUNKS && !driver_.memory_info(&available, &total))
      if (missing * chunk_ > available) return OUT_OF_MEMORY;
    for (u64 index = first; index < last; index++) {
      if (mapped_[index]) continue;
      if (int code = map_chunk(base_ + index * chunk_)) return code;
      std::lock_guard<std::mutex> lock(mutex_);
      mapped_[index] = true, held_ += chunk_;
      while (in_range(mapped_end_) && mapped_[(mapped_end_ - base_) / chunk_])
        mapped_end_ += chunk_;
    }
    return SUCCESS;
  }

  int map_chunk(u64 start) {
    u64 memory;
    int code = driver_.create(&memory, chunk_, &properties_, 0);
    if (code) return code;
    code = driver_.map(start, chunk_, 0, memory, 0);
    driver_.release(memory);  // the mapping keeps it
    if (!code && (code = driver_.set_access(start, chunk_, access_.data(), access_.size())))
      driver_.unmap(start, chunk_);
    return code;
  }

  // The chunks or segments that lie wholly in idle blocks.
  std::vector<Piece> spare_pieces() const {
    std::vector<Piece> pieces;
    std::vector<Block*> blocks = heap_.idle.bins.from(base_ ? chunk_ : PAGE);
    if (heap_.top() && heap_.top()->shelf == &heap_.idle) blocks.push_back(heap_.top());
    for (Block* block : blocks) {
      if (!base_) {
        if (!block->below && !block->above) pieces.push_back({block->start, block->nbytes, block});
        continue;
      }
      u64 end = block->end() - base_ + (block == heap_.top() ? chunk_ - 1 : 0);
      for (u64 index = (block->start - base_ + chunk_ - 1) / chunk_; index < end / chunk_; index++)
        if (mapped_[index]) pieces.push_back({base_ + index * chunk_, chunk_, block});
    }
    return pieces;
  }

  u64 unused_of_top_chunk() const {
    u64 offset = heap_.top_start(nullptr) - base_;
    return offset % chunk_ && mapped_[offset / chunk_] ? chunk_ - offset % chunk_ : 0;
  }

  const Driver driver_;
  void* context_ = nullptr;
  Properties properties_;
  u64 total_bytes_ = 0, chunk_ = 0, base_ = 0;  // `base_` is 0 where segments are carved
  std::atomic<u64> held_{0};

  std::mutex growth_mutex_;  // is taken first, and guards the next two
  std::vector<Access> access_;
  std::vector<u64> segments_;

  std::mutex mutex_;  // guards the rest
  Heap heap_;
  Shelves shelves_;
  Shelf* recent_ = nullptr;
  u64 recent_key_ = 0;
  std::vector<char> mapped_;  // for each chunk; it changes only under both locks
  u64 mapped_end_ = 0;        // every chunk below this address is mapped
};
}  // namespace best_fit

using best_fit::BestFit;
}  // namespace allocators
