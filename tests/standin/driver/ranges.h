// A set of free addresses, which merges neighbours and hands out the best fit.
#pragma once
#include <map>
#include <set>

#include "kernel_table.h"

namespace standin {
struct Ranges {
  std::map<u64, u64> ends;                // by start
  std::set<std::pair<u64, u64>> by_size;  // size and start

  void give(u64 start, u64 nbytes) {
    if (!nbytes) return;
    u64 end = start + nbytes;
    if (auto next = ends.find(end); next != ends.end()) end = drop(next).second;
    if (auto it = ends.lower_bound(start); it != ends.begin() && (--it)->second == start)
      start = drop(it).first;
    ends[start] = end;
    by_size.insert({end - start, start});
  }

  // Returns 0 if nothing fits.
  u64 take(u64 nbytes) {
    auto fit = by_size.lower_bound({nbytes, 0});
    u64 start = fit == by_size.end() ? 0 : fit->second;
    return take_at(start, nbytes) ? start : 0;
  }

  bool take_at(u64 start, u64 nbytes) {
    auto it = ends.upper_bound(start);
    if (it == ends.begin() || (--it)->second < start + nbytes) return false;
    auto [from, to] = drop(it);
    give(from, start - from);
    give(start + nbytes, to - start - nbytes);
    return true;
  }

  void absorb(Ranges& other) {
    for (auto [start, end] : other.ends) give(start, end - start);
    other = {};
  }

 private:
  std::pair<u64, u64> drop(std::map<u64, u64>::iterator it) {
    std::pair<u64, u64> range = *it;
    by_size.erase({range.second - range.first, range.first});
    ends.erase(it);
    return range;
  }
};
}  // namespace standin
