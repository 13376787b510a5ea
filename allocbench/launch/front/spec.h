// The allocator that ALLOCBENCH_ALLOCATOR names, as `allocbench exec --print-env` writes it.
#pragma once
#include <map>
#include <stdexcept>
#include <string>

#include "driver.h"

namespace front {
class Spec {
 public:
  explicit Spec(const std::string& text) : name(text.substr(0, text.find(':'))) {
    for (size_t at = name.size() + 1, end; at < text.size(); at = end + 1) {
      end = std::min(text.find(',', at), text.size());
      size_t equals = std::min(text.find('=', at), end);
      settings_[text.substr(at, equals - at)] =
          text.substr(equals + (equals < end), end - equals - (equals < end));
    }
  }

  // Each of these takes its setting out, so that `finish` can refuse the rest.
  std::string text(const std::string& key, const std::string& usual) {
    auto found = settings_.extract(key);
    return found ? found.mapped() : usual;
  }

  // Returns the value's place among the choices, of which the first is the usual one.
  int choice(const std::string& key, std::initializer_list<const char*> choices) {
    std::string value = text(key, *choices.begin());
    for (auto& each : choices)
      if (value == each) return &each - choices.begin();
    throw std::invalid_argument(key + " can't be " + value);
  }

  bool is_on(const std::string& key) { return choice(key, {"true", "false"}) == 0; }

  u64 bytes(const std::string& key, u64 usual) {
    std::string value = text(key, std::to_string(usual));
    if (value == "max") return ~0ull;
    char* unit;
    u64 number = std::strtoull(value.c_str(), &unit, 10), shift = 0;
    for (std::string each : {"", "KiB", "MiB", "GiB"}) {
      if (std::isdigit(value[0]) && each == unit && number <= ~0ull >> shift)
        return number << shift;
      shift += 10;
    }
    throw std::invalid_argument(key + " must be a whole number of bytes, KiB, MiB or GiB");
  }

  void finish() const {
    if (!settings_.empty())
      throw std::invalid_argument(name + " has no setting " + settings_.begin()->first);
  }

  const std::string name;

 private:
  std::map<std::string, std::string> settings_;
};
}  // namespace front
