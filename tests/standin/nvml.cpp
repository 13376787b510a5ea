// As much of NVML as allocbench asks for. It reads these environment variables at each call:
//   STANDIN_KERNEL_DRIVER  the kernel driver's version
//   STANDIN_BUSY_FILE      a file that lists the pids computing on every device
//   STANDIN_MPS_SERVER     the pid among those that is named as MPS's server
//   STANDIN_MPS_FILE       a file that lists the pids of MPS's clients
//   STANDIN_HIDDEN_BYTES   memory that is held by processes which are not listed
//   STANDIN_LOAD           the utilisation in percent; 100 if a pid is listed, and otherwise 0
//   STANDIN_MEMORY         bytes a device
//   STANDIN_NVML_DENY      if set, queries about a device are refused
//   STANDIN_NVLINK_GROUP   NVLink joins runs of this many devices; if unset, NVML can't tell
//   STANDIN_NARROW_LINKS   a bit for each device whose PCIe link has 4 lanes of its 16
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define API extern "C" __attribute__((visibility("default")))
using u64 = unsigned long long;
enum { SUCCESS = 0, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
struct Process { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; };
struct Memory { u64 total, free, used; };
struct Memory2 { unsigned version; u64 total, reserved, free, used; };
struct Utilization { unsigned gpu, memory; };
constexpr u64 BYTES_A_PROCESS = 1 << 20;

static const char* setting(const char* name, const char* otherwise) {
  return getenv(name) ? getenv(name) : otherwise;
}

static int permission() { return getenv("STANDIN_NVML_DENY") ? NO_PERMISSION : SUCCESS; }

// Counts the processes in a setting's file, and lists as many as there is room for.
static unsigned listed(const char* name, Process* out = nullptr, unsigned room = 0) {
  FILE* file = fopen(setting(name, ""), "r");
  if (!file) return 0;
  unsigned count = 0;
  for (unsigned pid; fscanf(file, "%u,", &pid) == 1; count++)
    if (count < room) out[count] = {pid, BYTES_A_PROCESS, ~0u, ~0u};
  fclose(file);
  return count;
}

static int list(const char* name, unsigned* count, Process* out) {
  if (permission()) return permission();
  unsigned room = out ? *count : 0;
  *count = listed(name, out, room);
  return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

static unsigned busy() { return listed("STANDIN_BUSY_FILE"); }
static u64 total_bytes() { return atoll(setting("STANDIN_MEMORY", "4294967296")); }
static u64 used_bytes() {
  return busy() * BYTES_A_PROCESS + atoll(setting("STANDIN_HIDDEN_BYTES", "0"));
}

API int nvmlInitWithFlags(unsigned) { return SUCCESS; }
API int nvmlInit_v2() { return SUCCESS; }
API int nvmlShutdown() { return SUCCESS; }
API const char* nvmlErrorString(int) { return "refused by the stand-in"; }

API int nvmlSystemGetDriverVersion(char* out, unsigned room) {
  snprintf(out, room, "%s", setting("STANDIN_KERNEL_DRIVER", "580.0.1"));
  return SUCCESS;
}

// A handle is the device's ordinal, which ends its UUID, plus one.
API int nvmlDeviceGetHandleByUUID(const char* uuid, u64* device) {
  static const char prefix[] = "GPU-7374616e-642d-696e-";  // "stand-in"
  if (strncmp(uuid, prefix, strlen(prefix))) return NOT_FOUND;
  *device = strtoull(uuid + strlen(uuid) - 2, nullptr, 16) + 1;
  return SUCCESS;
}

// Only the first device can be found by its index.
API int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 1;
  return permission();
}

API int nvmlDeviceGetHandleByIndex_v2(unsigned index, u64* device) {
  *device = 1;
  return index ? NOT_FOUND : SUCCESS;
}

API int nvmlDeviceGetUUID(u64 device, char* out, unsigned room) {
  snprintf(out, room, "GPU-7374616e-642d-696e-0000-%012llx", device - 1);
  return permission();
}

API int nvmlDeviceGetP2PStatus(u64 a, u64 b, int capability, int* status) {
  constexpr int NVLINK = 2, OK = 0, NO_SUCH_LINK = 5;
  int group = atoi(setting("STANDIN_NVLINK_GROUP", "0"));
  if (!group || capability != NVLINK) return NOT_SUPPORTED;
  *status = (a - 1) / group == (b - 1) / group ? OK : NO_SUCH_LINK;
  return permission();
}

API int nvmlDeviceGetComputeRunningProcesses_v3(void*, unsigned* count, Process* out) {
  return list("STANDIN_BUSY_FILE", count, out);
}

API int nvmlDeviceGetMPSComputeRunningProcesses_v3(void*, unsigned* count, Process* out) {
  return list("STANDIN_MPS_FILE", count, out);
}

API int nvmlSystemGetProcessName(unsigned pid, char* out, unsigned room) {
  if (pid != unsigned(atoi(setting("STANDIN_MPS_SERVER", "0")))) return NOT_FOUND;
  snprintf(out, room, "/usr/bin/nvidia-cuda-mps-server");
  return SUCCESS;
}

API int nvmlDeviceGetMemoryInfo(void*, Memory* out) {
  *out = {total_bytes(), total_bytes() - used_bytes(), used_bytes()};
  return permission();
}

API int nvmlDeviceGetMemoryInfo_v2(void*, Memory2* out) {
  *out = {out->version, total_bytes(), 0, total_bytes() - used_bytes(), used_bytes()};
  return permission();
}

API int nvmlDeviceGetUtilizationRates(void*, Utilization* out) {
  *out = {unsigned(atoi(setting("STANDIN_LOAD", busy() ? "100" : "0"))), 0};
  return permission();
}

static int answer(unsigned* out, unsigned value) { return *out = value, permission(); }
API int nvmlDeviceGetCurrPcieLinkGeneration(void*, unsigned* out) { return answer(out, 5); }
API int nvmlDeviceGetMaxPcieLinkGeneration(void*, unsigned* out) { return answer(out, 5); }
API int nvmlDeviceGetMaxPcieLinkWidth(void*, unsigned* out) { return answer(out, 16); }
API int nvmlDeviceGetCurrPcieLinkWidth(u64 device, unsigned* out) {
  return answer(out, atoi(setting("STANDIN_NARROW_LINKS", "0")) >> (device - 1) & 1 ? 4 : 16);
}

API int nvmlDeviceGetPersistenceMode(void*, int* enabled) {
  *enabled = 1;
  return permission();
}
