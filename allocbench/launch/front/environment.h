// What the process was asked to do. It is read once, as programs change their environment.
#pragma once
#include <time.h>

#include <cstdlib>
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

struct Environment {
  std::string allocator = variable("ALLOCBENCH_ALLOCATOR");  // the spec to serve calls with
  std::string folder = variable("ALLOCBENCH_FOLDER");  // for logs, under an allocbench command
  bool records = !folder.empty() && !variable("ALLOCBENCH_RECORD").empty();
  bool meters = !variable("ALLOCBENCH_METER").empty();
  std::string image = std::to_string(now_ns());  // tells apart the programs that one pid runs
};

inline const Environment& environment() {
  static const Environment& read = *new Environment;
  return read;
}
}  // namespace front
