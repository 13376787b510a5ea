// The shape of what rmm_cpp.cpp uses. The real headers need CUDA's runtime, and so a real driver.
#pragma once
using cudaStream_t = struct Stream*;
namespace cuda {
struct stream_ref {
  cudaStream_t handle;
};
}  // namespace cuda
namespace rmm::mr {
struct cuda_memory_resource {};
}  // namespace rmm::mr
