// Starting the driver, finding its calls, and naming its errors.
#include <pthread.h>

#include <atomic>

#include "state.h"

namespace standin {
static std::atomic<bool> initialized, forked;
static thread_local const char* current_call = "";

void require(bool ok, Result error, const char* file, int line) {
  if (ok) return;
  if (config.explain)
    fprintf(stderr, "stand-in: %s gives %d at %s:%d\n", current_call, error, file, line);
  throw error;
}

void admit(const char* call, Needs needs) {
  current_call = call;
  bool is_init = !strcmp(call, "cuInit");
  // As with the real driver, a child forked after cuInit can't use it.
  if (is_init || needs != NOTHING) require(!forked, NOT_INITIALIZED);
  if (needs != NOTHING) require(initialized, NOT_INITIALIZED);
  static std::once_flag configured;
  if (is_init) std::call_once(configured, read_config);
  if (is_init || initialized) inject_faults(call);
}

API(cuInit, NOTHING, unsigned flags) {
  require(flags == 0);
  require(config.devices > 0, NO_DEVICE);
  if (initialized) return;
  for (int i = 0; i < config.devices; i++) devices[i].ordinal = i;
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  initialized = true;
}

API(cuDriverGetVersion, NOTHING, int* out) { *out = cuda_version(); }

// NVRTC calls this private entry without checking that it exists.
API(cuGetExportTable, NOTHING, const void**, const void*) { require(false, NOT_SUPPORTED); }

API(cuGetErrorName, NOTHING, int error, const char** out) {
#define NAME(name, code) error == code ? "CUDA_ERROR_" #name:
  *out = RESULTS(NAME) error == SUCCESS ? "CUDA_SUCCESS" : nullptr;
  require(*out);
}

API(cuGetErrorString, NOTHING, int error, const char** out) {
#define TEXT(name, code) error == code ? "the stand-in reports " #name:
  *out = RESULTS(TEXT) error == SUCCESS ? "no error" : nullptr;
  require(*out);
}

static std::map<string, void*>& calls() {
  static auto& table = forever<std::map<string, void*>>();
  return table;
}

bool register_call(const char* name, void* address) { return calls()[name] = address; }

// The CUDA version from which a name means its _v2. Any other _v2 is older than cuGetProcAddress.
static const std::pair<const char*, int> V2_SINCE[] = {
    {"cuGetProcAddress", 12000}, {"cuMemAdvise", 12020},        {"cuMemPrefetchAsync", 12020},
    {"cuStreamGetCtx", 12050},   {"cuEventElapsedTime", 12080}, {"cuCtxGetDevice", 13000},
    {"cuCtxSynchronize", 13000}, {"cuDeviceGetUuid", 11040},
};

API(cuGetProcAddress_v2, NOTHING, const char* symbol, void** out, int version, u64 flags, int* status) {
  *out = nullptr;
  require(version <= cuda_version());
  string name = symbol;
  bool v2 = calls().count(name + "_v2");
  for (auto [changed, since] : V2_SINCE)
    if (name == changed) v2 = version >= since;
  constexpr u64 PER_THREAD_DEFAULT_STREAM = 2;
  if (v2) name += "_v2";
  if (flags == PER_THREAD_DEFAULT_STREAM && calls().count(name + "_ptsz")) name += "_ptsz";
  if (auto it = calls().find(name); it != calls().end()) *out = it->second;
  if (status) *status = *out ? 0 : 1;
}

API(cuGetProcAddress, NOTHING, const char* symbol, void** out, int version, u64 flags) {
  cuGetProcAddress_v2_body(symbol, out, version, flags, nullptr);
}
}  // namespace standin
