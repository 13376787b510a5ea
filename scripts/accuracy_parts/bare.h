// The driver and the clock, for the bare loops. They need no CUDA headers and no part of allocbench.
#pragma once
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static inline void* symbol(const char* path, const char* name) {
  void* library = dlopen(path, RTLD_NOW);
  void* address = library ? dlsym(library, name) : nullptr;
  if (!address) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  return address;
}

static inline void expect_success(int code, const char* name) {
  if (code) {
    fprintf(stderr, "%s returned %d\n", name, code);
    exit(1);
  }
}

// A driver function that is looked up once, before any clock starts.
struct Driver {
  const char* name;
  void* address;

  explicit Driver(const char* name) : name(name), address(symbol("libcuda.so.1", name)) {}

  template <class... Arguments>
  void operator()(Arguments... arguments) const {
    expect_success(((int (*)(Arguments...))address)(arguments...), name);
  }
};

template <class... Arguments>
static void call(const char* name, Arguments... arguments) {
  Driver{name}(arguments...);
}

static inline double now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}
