// Lets a .cu file compile as host code that runs as one block of one thread.
#pragma once
#include <utility>

#include "kernel_table.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static thread_local
#define malloc(nbytes) standin::heap_allocate(nbytes)
#define free(pointer) standin::heap_free(pointer)
#define memcpy __builtin_memcpy
#define memset __builtin_memset

using std::size_t;
constexpr struct { unsigned x, y, z; } threadIdx{}, blockIdx{}, blockDim{1, 1, 1}, gridDim{1, 1, 1};

inline void __syncthreads() {}
inline void __threadfence() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }
inline void __threadfence_system() { __threadfence(); }

// Kernels on different streams may run on different host threads.
template <class T, class U> T atomicAdd(T* at, U value) {
  return __atomic_fetch_add(at, value, __ATOMIC_RELAXED);
}
template <class T, class U> T atomicExch(T* at, U value) {
  return __atomic_exchange_n(at, value, __ATOMIC_RELAXED);
}

namespace standin {
template <class T> constexpr unsigned alignment = 0;
template <class T> constexpr unsigned alignment<T*> =
    alignof(std::conditional_t<std::is_void_v<T>, char, T>);

template <class... A, size_t... I>
void call(void (*kernel)(A...), const u64* arguments, std::index_sequence<I...>) {
  kernel(__builtin_bit_cast(A, arguments[I])...);
}

template <auto kernel, class... A> Kernel describe(void (*)(A...)) {
  static_assert(((sizeof(A) == 8) && ...), "a kernel takes 64-bit arguments only");
  auto run = [](const u64* arguments) { call(kernel, arguments, std::index_sequence_for<A...>()); };
  return {run, sizeof...(A), {alignment<A>...}};
}
}  // namespace standin

#define REGISTER_KERNEL(name) \
  static bool name##_registered = standin::register_kernel(#name, standin::describe<name>(name));
