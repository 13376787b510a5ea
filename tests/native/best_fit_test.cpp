// best_fit.h against a model of the driver, on seeded random calls. It prints what went wrong.
#include "best_fit.h"

#include <cstdio>
#include <cstring>
#include <map>
#include <random>
#include <thread>

using namespace allocators::best_fit;

#define CHECK(condition) \
  if (!(condition)) std::printf("line %d: %s\n", __LINE__, #condition), std::exit(1)

namespace {
constexpr u64 MiB = 1 << 20, BASE = 1ull << 40, STREAMS = 4;

// Work on a stream is a count, and it finishes only when the test or a wait says so.
struct Model {
  std::recursive_mutex mutex;
  u64 capacity = 0, used = 0, next_segment = 0, queued[STREAMS] = {}, finished[STREAMS] = {};
  std::map<u64, u64> backed;  // sizes by start
  std::map<u64, u64> handles;
  struct Event {
    u64 stream, count;
  };

  bool is_backed(u64 start, u64 nbytes) {
    for (u64 end = start + nbytes; start < end;) {
      auto above = backed.upper_bound(start);
      if (above == backed.begin() || start >= std::prev(above)->first + std::prev(above)->second)
        return false;
      start = std::prev(above)->first + std::prev(above)->second;
    }
    return true;
  }
} model;

void* stream_at(u64 index) { return reinterpret_cast<void*>(index * 16); }
u64 index_of(void* stream) { return reinterpret_cast<u64>(stream) / 16; }

int take(u64 nbytes) {
  return nbytes > model.capacity - model.used ? OUT_OF_MEMORY : (model.used += nbytes, SUCCESS);
}

int drop(u64 start) {
  CHECK(model.backed.count(start));
  return model.used -= model.backed.extract(start).mapped(), SUCCESS;
}

#define CALL(name, parameters, ...)                          \
  if (!std::strcmp(wanted, name))                            \
  return reinterpret_cast<void*>(+[] parameters -> int {     \
    std::lock_guard<std::recursive_mutex> lock(model.mutex); \
    __VA_ARGS__;                                             \
    return SUCCESS;                                          \
  })

void* lookup(const char* wanted) {
  CALL("cuCtxGetCurrent", (void** context), *context = &model);
  CALL("cuDeviceGetAttribute", (int* value, int, int), *value = 1);
  CALL("cuMemGetInfo_v2", (u64 * free, u64 * total),
       *free = (*total = model.capacity) - model.used);
  CALL("cuMemGetAllocationGranularity", (u64 * unit, const Properties*, int), *unit = PAGE);
  CALL("cuMemAddressReserve", (u64 * start, u64, u64, u64, u64), *start = BASE);
  CALL("cuMemCreate", (u64*, u64 nbytes, const Properties*, u64), return take(nbytes));
  CALL("cuMemMap", (u64 start, u64 nbytes, u64, u64, u64),
       CHECK(model.backed.emplace(start, nbytes).second));
  CALL("cuMemUnmap", (u64 start, u64), drop(start));
  CALL("cuMemAlloc_v2", (u64 * start, u64 nbytes), if (take(nbytes)) return OUT_OF_MEMORY;
       model.backed[*start = BASE + model.next_segment] = nbytes, model.next_segment += nbytes);
  CALL("cuMemFree_v2", (u64 start), drop(start));
  CALL("cuCtxSynchronize", (), std::copy_n(model.queued, STREAMS, model.finished));
  CALL("cuStreamSynchronize", (void* stream),
       model.finished[index_of(stream)] = model.queued[index_of(stream)]);
  CALL("cuStreamQuery", (void* stream),
       return model.finished[index_of(stream)] < model.queued[index_of(stream)]);
  CALL("cuEventCreate", (void** event, unsigned), *event = new Model::Event());
  CALL("cuEventDestroy_v2", (Model::Event * event), delete event);
  CALL("cuEventRecord", (Model::Event * event, void* stream),
       *event = {index_of(stream), model.queued[index_of(stream)]});
  CALL("cuEventQuery", (Model::Event * event), return model.finished[event->stream] < event->count);
  return reinterpret_cast<void*>(+[] { return 0; });
}

// What the callers have a right to.
class Checker {
 public:
  void allocated(u64 start, u64 nbytes, u64 stream) {
    std::lock_guard<std::recursive_mutex> lock(model.mutex);
    CHECK(start % 256 == 0 && model.is_backed(start, nbytes));
    auto above = live_.lower_bound(start);
    CHECK(above == live_.end() || above->first >= start + nbytes);
    CHECK(above == live_.begin() || std::prev(above)->second <= start);
    u64 end = live_[start] = start + round_up(nbytes, ALIGNMENT);
    auto is_over = [](const Use& use) { return model.finished[use.stream] >= use.count; };
    uses_.erase(std::remove_if(uses_.begin(), uses_.end(), is_over), uses_.end());
    // The block's next free is ordered after this, and so stands for the earlier uses of it.
    std::vector<Use> rest;
    for (auto [from, to, user, count] : uses_) {
      CHECK(model.is_backed(from, to - from));
      CHECK(user == stream || to <= start || from >= end);
      if (from < start) rest.push_back({from, std::min(to, start), user, count});
      if (to > end) rest.push_back({std::max(from, end), to, user, count});
    }
    uses_.swap(rest);
  }

  // The stream still has work for the block.
  void freeing(u64 start, u64 stream) {
    std::lock_guard<std::recursive_mutex> lock(model.mutex);
    u64 end = live_.extract(start).mapped();
    CHECK(model.is_backed(start, end - start));
    uses_.push_back({start, end, stream, ++model.queued[stream]});
  }

 private:
  struct Use {
    u64 start, end, stream, count;
  };
  std::map<u64, u64> live_;
  std::vector<Use> uses_;
};

void churn(BestFit& pool, Checker& checker, u64 seed, int steps) {
  std::mt19937_64 random(seed);
  std::vector<void*> blocks;
  for (int step = 0; step < steps || !blocks.empty(); step++) {
    u64 stream = random() % STREAMS, choice = random() % 1000;
    if (step < steps && choice < 450 && blocks.size() < 100) {
      u64 nbytes = 1 + random() % (1ull << random() % 25);
      void* block;
      int code = pool.allocate_status(nbytes, stream_at(stream), &block);
      CHECK(code == SUCCESS || code == OUT_OF_MEMORY);
      if (!code) checker.allocated(u64(block), nbytes, stream), blocks.push_back(block);
    } else if (choice < 850 && !blocks.empty()) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      checker.freeing(u64(blocks.back()), stream);
      pool.free(blocks.back(), stream_at(stream)), blocks.pop_back();
    } else if (choice < 996) {
      std::lock_guard<std::recursive_mutex> lock(model.mutex);
      model.finished[stream] += random() % (model.queued[stream] - model.finished[stream] + 1);
    } else {
      choice % 2 ? pool.trim() : pool.forget(stream_at(stream));
    }
  }
}

void random_calls(Backing backing, u64 seed, int thread_count) {
  model.capacity = seed % 2 ? 64 * MiB : 1024 * MiB;
  BestFit pool({(2 + seed % 3 * 6) * MiB, backing, lookup});
  Checker checker;
  std::vector<std::thread> threads;
  for (int index = 0; index < thread_count; index++)
    threads.emplace_back([&, index] { churn(pool, checker, seed * 10 + index, 4000); });
  for (auto& thread : threads) thread.join();
  CHECK(pool.held_bytes() == model.used);
  // All must merge and go back, on every stream, before a request fails.
  pool.free(pool.allocate(model.capacity - 16 * MiB));
  pool.trim();
  CHECK(pool.held_bytes() == 0 && model.used == 0);
}

void placement(Backing backing) {
  model.capacity = 1024 * MiB;
  BestFit pool({32 * MiB, backing, lookup});
  std::vector<char*> at;
  for (u64 size : {3, 1, 1, 1, 2, 1}) at.push_back(static_cast<char*>(pool.allocate(size * MiB)));
  CHECK(at[5] == at[0] + 8 * MiB && pool.held_bytes() == 32 * MiB);
  pool.free(at[0]), pool.free(at[2]), pool.free(at[4]);
  CHECK(pool.allocate(2 * MiB) == at[4]);  // the best fit, and not the first
  CHECK(pool.allocate(MiB / 2) == at[2] && pool.allocate(MiB / 2) == at[2] + MiB / 2);
  pool.free(at[1]);
  CHECK(pool.allocate(4 * MiB) == at[0]);  // merged
  CHECK(pool.free_status(at[1], nullptr) == INVALID_VALUE);

  model.queued[1]++, pool.free(at[0], stream_at(1));
  CHECK(pool.allocate(4 * MiB, stream_at(1)) == at[0]);
  pool.free(at[0], stream_at(1));
  CHECK(pool.allocate(23 * MiB, stream_at(2)) == at[5] + MiB);
  void* elsewhere = pool.allocate(4 * MiB, stream_at(2));
  CHECK(elsewhere != at[0] && model.finished[1] < model.queued[1]);  // it grew, and did not wait
  pool.allocate(28 * MiB, stream_at(2));
  model.finished[1] = model.queued[1];
  CHECK(pool.allocate(4 * MiB, stream_at(2)) == at[0]);
}
}  // namespace

int main() {
  for (Backing backing : {Backing::MAPPED, Backing::CUDA_MALLOC}) {
    placement(backing);
    CHECK(model.used == 0);
    for (u64 seed = 0; seed < 12; seed++) random_calls(backing, seed, seed < 8 ? 1 : 4);
  }
  std::puts("passed");
}
