// Serves 1,000 requests a second, each of which allocates and runs a kernel for 200 µs, while
// another thread swaps a model of 3,000 tensors. It knows nothing of allocbench.
//
//   nvcc -O2 -arch=native examples/swap_server.cu -o swap_server
//   ./swap_server [REQUESTS]
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;
constexpr int TENSORS = 3000;

void check(cudaError_t code) {
  if (code != cudaSuccess) std::fprintf(stderr, "%s\n", cudaGetErrorString(code)), std::_Exit(1);
}

cudaStream_t new_stream() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Tensors of 4 KiB to 4 MiB, 2 GiB in all.
struct Model {
  std::vector<unsigned char*> tensors{TENSORS};

  explicit Model(cudaStream_t stream) {
    for (int index = 0; index < TENSORS; index++) {
      size_t nbytes = size_t(4096) << index % 11;
      check(cudaMalloc(&tensors[index], nbytes));
      check(cudaMemsetAsync(tensors[index], index, nbytes, stream));
    }
    check(cudaStreamSynchronize(stream));
  }

  ~Model() {
    for (auto tensor : tensors) check(cudaFree(tensor));
  }
};

__device__ unsigned long long now_ns() {
  unsigned long long time;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(time));
  return time;
}

__global__ void infer(const unsigned char* weights, unsigned* scratch, unsigned request) {
  unsigned long long began = now_ns();
  *scratch = request;
  while (now_ns() - began < 200'000) continue;
  *scratch += weights[request % 4096];
}

unsigned serve(const Model& model, unsigned request, cudaStream_t stream) {
  unsigned *scratch, answer;
  check(cudaMalloc(&scratch, (1 + request % 8) << 20));
  infer<<<1, 1, 0, stream>>>(model.tensors[request % TENSORS], scratch, request);
  check(cudaMemcpyAsync(&answer, scratch, sizeof answer, cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  check(cudaFree(scratch));
  return answer;
}

int main(int count, char** arguments) {
  unsigned requests = std::max(count > 1 ? std::atoi(arguments[1]) : 2000, 1), checksum = 0;
  cudaStream_t serving = new_stream(), loading = new_stream();
  auto model = std::make_unique<Model>(loading);
  serve(*model, 0, serving);

  std::mutex in_use;
  std::atomic<bool> done{false};
  int swaps = 0;
  std::thread swapper([&] {
    for (; std::this_thread::sleep_for(200ms), !done; swaps++) {
      auto next = std::make_unique<Model>(loading);
      std::lock_guard<std::mutex> lock(in_use);
      model.swap(next);
    }
  });

  // A request's time runs from when it was due, so a stall counts for all that queue behind it.
  std::vector<double> milliseconds;
  auto began = Clock::now();
  for (unsigned request = 0; request < requests; request++) {
    auto due = began + request * 1ms;
    while (Clock::now() < due) continue;
    std::lock_guard<std::mutex> lock(in_use);
    checksum = checksum * 31 + serve(*model, request, serving);
    milliseconds.push_back(std::chrono::duration<double, std::milli>(Clock::now() - due).count());
  }
  done = true, swapper.join();

  std::sort(milliseconds.begin(), milliseconds.end());
  std::printf("checksum: %08x\n", checksum);
  std::fprintf(stderr, "p50: %.3f ms, p99: %.3f ms, swaps: %d\n", milliseconds[requests / 2],
               milliseconds[requests * 99ull / 100], swaps);
}
