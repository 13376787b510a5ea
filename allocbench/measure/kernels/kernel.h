// What every kernel file starts from. A kernel takes 64-bit arguments only, and gives the same
// result on a one-dimensional grid of any size.
#pragma once
#include "pattern.h"

#define KERNEL extern "C" __global__ void

__device__ inline u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
__device__ inline u64 thread_count() { return (u64)gridDim.x * blockDim.x; }
