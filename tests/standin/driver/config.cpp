// The settings, and the faults that can be injected into any call.
#include <dlfcn.h>
#include <signal.h>
#include <sys/prctl.h>

#include <atomic>

#include "state.h"

namespace standin {
static string setting(const string& key, string value = "") {
  string variable = "STANDIN_";
  for (char c : key) variable += toupper(c);
  if (const char* text = getenv(variable.c_str())) return text;
  Dl_info self;
  dladdr((void*)read_config, &self);
  string path = self.dli_fname;
  FILE* file = fopen((path.substr(0, path.rfind('/') + 1) + "standin.conf").c_str(), "r");
  if (!file) return value;
  for (char line[1024]; fgets(line, sizeof line, file);)
    if (string(line).rfind(key + "=", 0) == 0) value = strtok(line, "\n") + key.size() + 1;
  fclose(file);
  return value;
}

[[noreturn]] static void misconfigured(const string& key, const string& value) {
  fprintf(stderr, "stand-in: bad setting %s=%s\n", key.c_str(), value.c_str());
  abort();
}

static u64 parse(const string& key, const string& text) {
  char* end;
  u64 value = strtoull(text.c_str(), &end, 10);
  if (*end || text.empty()) misconfigured(key, text);
  return value;
}

static u64 number(const string& key, u64 otherwise = 0) {
  string text = setting(key);
  return text.empty() ? otherwise : parse(key, text);
}

static string choice(const string& key, std::initializer_list<const char*> choices) {
  string text = setting(key);
  if (text.empty() || text == "0") return "";
  if (std::find(choices.begin(), choices.end(), text) == choices.end()) misconfigured(key, text);
  return text;
}

struct Fault {
  string kind, call;
  u64 value, from;
  std::atomic<u64> calls{0};
};
static auto& faults = forever<std::deque<Fault>>();

// Removes the number that follows `separator` from the end of `item`.
static u64 cut_number(const string& key, string& item, char separator, u64 otherwise) {
  size_t at = item.find(separator);
  if (at == string::npos) return otherwise;
  u64 value = parse(key, item.substr(at + 1));
  item.resize(at);
  return value;
}

static void read_faults(const string& kind) {
  string list = setting(kind);
  for (char *rest = list.data(), *text; (text = strtok_r(rest, ", ", &rest));) {
    Fault& fault = faults.emplace_back();
    fault.kind = kind, fault.call = text;
    fault.from = cut_number(kind, fault.call, '@', 1);
    fault.value = cut_number(kind, fault.call, ':', kind == "fail" ? UNKNOWN : 0);
  }
}

void read_config() {
  config.devices = number("devices", 2);
  if (config.devices < 0 || config.devices > 8) misconfigured("devices", setting("devices"));
  config.name = setting("name", "Stand-in GPU");
  if (!strcasestr(config.name.c_str(), "stand-in")) misconfigured("name", config.name);
  config.serial = number("serial");
  config.memory = number("memory", 4096 * MiB);
  config.pin_limit = number("pin_limit", ~0ull);
  config.largest_heap_block = number("largest_heap_block", ~0ull);
  config.peers = number("peers", 1);
  config.peer_group = std::max(number("peer_group", 8), 1ull);
  config.most_peers = number("most_peers", 8);
  config.no_concurrent_managed = number("no_concurrent_managed");
  config.mig = number("mig");
  config.integrated = number("integrated");
  config.explain = number("explain");
  config.no_pools = number("no_pools");
  config.no_host_pools = number("no_host_pools");
  config.slow_links = number("slow_links");
  config.no_vmm = number("no_vmm");
  config.no_host_register = number("no_host_register");
  config.pool_copy_fault = choice("pool_copy_fault", {"1", "context"});
  config.drop_copies = choice("drop_copies", {"all", "peer", "h2d", "d2h", "d2d"});
  for (const char* kind : {"slow", "hang", "crash", "fail"}) read_faults(kind);
}

int cuda_version() { return number("cuda_version", 13000); }
int architecture() { return number("architecture", 90); }

// Runs outside the lock, so that a slow or hung call holds up its own thread only.
void inject_faults(const char* call) {
  std::string_view name(call, strcspn(call, "_"));
  for (Fault& fault : faults) {
    if ((fault.call != name && fault.call != call) || ++fault.calls < fault.from) continue;
    if (fault.kind == "fail") throw Result(fault.value);
    while (fault.kind == "hang") pause();
    if (fault.kind == "crash") {
      prctl(PR_SET_DUMPABLE, 0);  // no core file
      raise(SIGSEGV);
    }
    for (u64 end = clock_ns() + fault.value * 1000; clock_ns() < end;) continue;
  }
}
}  // namespace standin
