// Calls a pluggable allocator, and turns what it throws into the codes of native.pxd.
#pragma once
#include <exception>
#include <new>
#include <string>

static thread_local std::string thrown;

static inline const char* last_thrown() { return thrown.c_str(); }

template <class Call>
static inline int guarded(Call call) {
  try {
    call();
    return 0;
  } catch (const std::bad_alloc&) {
    return 2;
  } catch (const std::exception& error) {
    thrown = error.what();
  } catch (...) {
    thrown = "the allocator threw an exception";
  }
  return -1;
}

static inline int guarded_allocate(size_t function, size_t nbytes, int device, void* stream,
                                   void** pointer) {
  auto allocate = (void* (*)(size_t, int, void*))function;
  int code = guarded([&] { *pointer = allocate(nbytes, device, stream); });
  return code || *pointer ? code : 2;
}

static inline int guarded_free(size_t function, void* pointer, size_t nbytes, int device,
                               void* stream) {
  auto free = (void (*)(void*, size_t, int, void*))function;
  return guarded([&] { free(pointer, nbytes, device, stream); });
}
