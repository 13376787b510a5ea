// Prints the nanoseconds of a warm call: to best_fit.h, and to the driver's cheapest allocator.
// `bench_programs.py` runs it with and without `allocbench record`.
#include <chrono>
#include <cstdio>
#include <random>

#include "best_fit.h"

using namespace allocators::best_fit;

// The median of nine passes, in each of which 1,000 blocks of up to 1 MiB are replaced at random.
template <class Allocate, class Free>
double nanoseconds(Allocate allocate, Free free) {
  constexpr int STEPS = 20000;
  std::vector<double> passes;
  std::vector<void*> blocks(1000);
  std::vector<std::pair<int, size_t>> steps(STEPS);
  std::mt19937 random(1);
  for (auto& [at, nbytes] : steps)
    at = random() % blocks.size(), nbytes = 1 + random() % (512 << random() % 12);
  for (void*& block : blocks) block = allocate(512);
  for (int pass = 0; pass < 10; pass++) {
    auto began = std::chrono::steady_clock::now();
    for (auto [at, nbytes] : steps) free(blocks[at]), blocks[at] = allocate(nbytes);
    std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - began;
    if (pass) passes.push_back(took.count() / STEPS / 2);
  }
  std::sort(passes.begin(), passes.end());
  return passes[passes.size() / 2];
}

void check(int code) {
  if (code) std::fprintf(stderr, "CUDA error %d\n", code), std::exit(1);
}

int main() {
  void* context;
  check(Call<int>(in_loaded_driver, "cuInit")(0));
  check(Call<void**, int>(in_loaded_driver, "cuDevicePrimaryCtxRetain")(&context, 0));
  check(Call<void*>(in_loaded_driver, "cuCtxSetCurrent")(context));
  BestFit pool;
  double ours = nanoseconds([&](size_t nbytes) { return pool.allocate(nbytes); },
                            [&](void* block) { pool.free(block); });
  Call<void**, size_t, void*> allocate(in_loaded_driver, "cuMemAllocAsync");
  Call<void*, void*> free(in_loaded_driver, "cuMemFreeAsync");
  double driver = nanoseconds(
      [&](size_t nbytes) {
        void* block;
        return check(allocate(&block, nbytes, nullptr)), block;
      },
      [&](void* block) { check(free(block, nullptr)); });
  std::printf("best-fit: %.1f ns\ndriver: %.1f ns\n", ours, driver);
}
