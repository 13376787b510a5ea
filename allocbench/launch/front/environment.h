// What the process was asked to do. It is read once, as programs change their environment.
#pragma once
#include <time.h>

#include <cstdlib>
#include <map>
#include <string>

#include "driver.h"

namespace front {
inline u64 now_ns() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1'000'000'000ull + time.tv_nsec;
}

inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

// The variables whose names start with a prefix, by the rest of their names.
inline std::map<std::string, std::string> variables_after(const std::string& prefix) {
  std::map<std::string, std::string> found;
  for (char** each = environ; each && *each; each++) {
    std::string entry = *each;
    if (size_t equals = entry.find('='); !entry.rfind(prefix, 0) && equals != entry.npos)
      found.emplace(entry.substr(prefix.size(), equals - prefix.size()), entry.substr(equals + 1));
  }
  return found;
}

struct Environment {
  std::string allocator = variable("ALLOCBENCH_ALLOCATOR");  // the spec to serve calls with
  std::string folder = variable("ALLOCBENCH_FOLDER");  // for logs, under an allocbench command
  bool records = !folder.empty() && !variable("ALLOCBENCH_RECORD").empty();
  bool meters = !variable("ALLOCBENCH_METER").empty();
  // A framework's options, which the program may set for itself before the framework reads them.
  std::map<std::string, std::string> wanted = variables_after("ALLOCBENCH_WANTED_");
  std::string image = std::to_string(now_ns());  // tells apart the programs that one pid runs
};

inline const Environment& environment() {
  static const Environment& read = *new Environment;
  return read;
}
}  // namespace front
