// Groups batches of records by key, as ordinary Thrust code does: with fresh vectors for each.
// It knows nothing of allocbench.
//
//   nvcc -O2 -arch=native examples/thrust_batches.cu -o thrust_batches
//   ./thrust_batches [BATCHES]
#include <thrust/device_vector.h>
#include <thrust/inner_product.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>

struct Scramble {
  unsigned seed, limit;
  __host__ __device__ unsigned operator()(unsigned index) const {
    unsigned mixed = (index + seed) * 2654435761u;
    return (mixed ^ mixed >> 15) % limit;
  }
};

unsigned group(unsigned batch) {
  size_t count = 200'000 + Scramble{1, 1'000'000}(batch);
  thrust::device_vector<unsigned> keys(count), values(count);
  thrust::tabulate(keys.begin(), keys.end(), Scramble{batch, 50'000});
  thrust::tabulate(values.begin(), values.end(), Scramble{~batch, 1'000});
  thrust::sort_by_key(keys.begin(), keys.end(), values.begin());
  thrust::device_vector<unsigned> groups(count), sums(count);
  auto ends =
      thrust::reduce_by_key(keys.begin(), keys.end(), values.begin(), groups.begin(), sums.begin());
  return thrust::inner_product(groups.begin(), ends.first, sums.begin(), 0u);
}

int main(int count, char** arguments) {
  unsigned batches = count > 1 ? std::atoi(arguments[1]) : 1500, checksum = group(0);
  auto began = std::chrono::steady_clock::now();
  for (unsigned batch = 1; batch <= batches; batch++) checksum = checksum * 31 + group(batch);
  std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - began;
  std::printf("checksum: %08x\n", checksum);
  std::fprintf(stderr, "batches: %.1f ms\n", took.count());
}
