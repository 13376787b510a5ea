// Gets in front of the driver. A program finds its functions in one of three ways: the dynamic
// linker binds them, and finds ours first; or it asks dlsym; or it asks cuGetProcAddress.
#include <dlfcn.h>

#include <cstring>

#include "log.h"

// A sanitizer calls dlsym before it is ready to run the code that it has instrumented.
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

extern "C" __attribute__((visibility("hidden"))) front::Wrapper __start_wrappers[],
    __stop_wrappers[];

namespace front {
namespace {
using Dlsym = void* (*)(void*, const char*);

UNSANITIZED Dlsym next_dlsym() {
  static void* known;
  void* found = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!found) found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
  if (!found) found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");  // x86-64's first
  if (!found) found = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");   // and 64-bit Arm's
  __atomic_store_n(&known, found, __ATOMIC_RELAXED);
  return reinterpret_cast<Dlsym>(found);
}

// One name has several functions, by version and for per-thread streams, so the address decides.
void* wrapper_for(const char* name, void* address) {
  if (!address) return nullptr;
  size_t length = std::strlen(name);
  bool is_ours = false;
  for (Wrapper* each = __start_wrappers; each < __stop_wrappers; each++) {
    if (std::strncmp(each->name, name, length)) continue;
    if (each->name[length] && each->name[length] != '_') continue;
    is_ours = true;
    if (in_driver(each->name) == address) return uses_driver = true, each->address;
  }
  return is_ours ? nullptr : address;
}

void* dlsym_in_library(void* library, const char* name) {
  void* address = real_dlsym(library, name);
  if (!address) return nullptr;  // with its error for dlerror
  void* wrapper = wrapper_for(name, address);
  dlerror();  // clears what our own look-ups have left
  return wrapper ? wrapper : address;
}

int redirect(int code, const char* name, void** address) {
  if (code || !*address) return code;
  if (void* wrapper = wrapper_for(name, *address)) return *address = wrapper, code;
  if (*address != in_driver(name)) {  // the bare name is the oldest version, with 32-bit pointers
    has_unknown_calls = true;
    Log::count(&Header::refused);
    SAY_ONCE(std::string("this driver has a version of ") + name +
             " that allocbench doesn't know, so nothing is served and calls may go unrecorded; "
             "upgrade allocbench");
  }
  return code;
}
}  // namespace

void* real_dlsym(void* library, const char* name) { return next_dlsym()(library, name); }

void* in_driver(const char* name) {
  static std::atomic<void*> known{nullptr};
  void* library = known.load();
  if (!library) known = library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  return library ? real_dlsym(library, name) : nullptr;
}
}  // namespace front

// RTLD_NEXT and RTLD_DEFAULT depend on who calls. So this must end in a jump, as it does when it
// is optimised, and not in a call.
EXPORTED UNSANITIZED void* dlsym(void* library, const char* name) noexcept {
  bool may_be_driver = library != RTLD_NEXT && library != RTLD_DEFAULT && name[0] == 'c' &&
                       name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
  using Jump = void* (*)(void*, const char*) noexcept;
  auto next = may_be_driver ? front::dlsym_in_library : front::next_dlsym();
  return reinterpret_cast<Jump>(next)(library, name);
}

WRAPPER(cuGetProcAddress, const char* name, void** address, int version, front::u64 flags) {
  return front::redirect(DRIVER(cuGetProcAddress)(name, address, version, flags), name, address);
}

WRAPPER(cuGetProcAddress_v2, const char* name, void** address, int version, front::u64 flags,
        void* status) {
  int code = DRIVER(cuGetProcAddress_v2)(name, address, version, flags, status);
  return front::redirect(code, name, address);
}
