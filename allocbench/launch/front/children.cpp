// Follows a program into the processes that it starts, and marks the end of its log.
//
// A child inherits our variables, unless it is given an environment of its own. Under an allocbench
// command they are then put back, as that child's calls would otherwise go unseen.
#include <alloca.h>
#include <dlfcn.h>
#include <spawn.h>

#include <cstdarg>
#include <cstring>
#include <string_view>
#include <vector>

#include "log.h"

namespace front {
namespace {
// A variable that a child must have. In a list of paths, `value` must be one of the entries.
struct Needed {
  std::string prefix, value;
  bool is_list;
};

bool lists(std::string_view list, std::string_view entry) {
  for (size_t at = 0; (at = list.find(entry, at)) != list.npos; at++)
    if (size_t end = at + entry.size();
        (!at || list[at - 1] == ':' || list[at - 1] == ' ') &&
        (end == list.size() || list[end] == ':' || list[end] == ' '))
      return true;
  return false;
}

template <class Function>
Function* next(Function*, const char* name) {
  return reinterpret_cast<Function*>(real_dlsym(RTLD_NEXT, name));
}

// All that takes memory or a lock is done beforehand, since the child of a vfork may do neither.
struct Children {
  decltype(&::execve) execve = next(::execve, "execve");
  decltype(&::execvpe) execvpe = next(::execvpe, "execvpe");
  decltype(&::fexecve) fexecve = next(::fexecve, "fexecve");
  decltype(&::posix_spawn) spawn = next(::posix_spawn, "posix_spawn");
  decltype(&::posix_spawnp) spawnp = next(::posix_spawnp, "posix_spawnp");
  decltype(&::system) system = next(::system, "system");
  decltype(&::popen) popen = next(::popen, "popen");
  decltype(&::_exit) exit = next(::_exit, "_exit");
  std::vector<Needed> needed;

  Children() {
    if (!Log::get()) return;
    for (const auto& [name, value] : variables_after("ALLOCBENCH_"))
      needed.push_back({"ALLOCBENCH_" + name + "=", value, false});
    need_in_list("LD_PRELOAD", variable("ALLOCBENCH_PRELOAD"));
    need_in_list("LD_LIBRARY_PATH", variable("ALLOCBENCH_DRIVER"));
  }

  void need_in_list(const std::string& name, const std::string& entry) {
    if (!entry.empty()) needed.push_back({name + "=", entry, true});
  }
};

const Children& children() {
  static const Children& made = *new Children;
  return made;
}

template <class Start>
int with_our_variables(char* const* given, Start start) {
  size_t count = 0;
  while (given && given[count]) count++;
  auto all = static_cast<char**>(alloca((count + children().needed.size() + 1) * sizeof(char*)));
  std::copy(given, given + count, all);
  for (const auto& [prefix, value, is_list] : children().needed) {
    size_t at = 0;
    while (at < count && std::strncmp(all[at], prefix.c_str(), prefix.size())) at++;
    const char* old = at < count ? all[at] + prefix.size() : "";
    if (at < count && (!is_list || lists(old, value))) continue;
    count += at == count;
    all[at] = static_cast<char*>(alloca(prefix.size() + value.size() + std::strlen(old) + 2));
    char* end = stpcpy(stpcpy(all[at], prefix.c_str()), value.c_str());
    if (*old) stpcpy(stpcpy(end, ":"), old);
  }
  all[count] = nullptr;
  return start(all);
}

// For the calls that start a shell with the program's own variables.
void put_our_variables_back() {
  with_our_variables(environ, [](char** all) {
    for (size_t at = 0; all[at]; at++)
      if ((!environ || environ[at] != all[at]) && putenv(strdup(all[at]))) break;
    return 0;
  });
}

template <class Exec, class Program>
int replace_program(Exec exec, Program program, char* const* arguments, char* const* given) {
  Log::mark_end();
  int code = with_our_variables(given, [&](char** all) { return exec(program, arguments, all); });
  Log::mark_end(false);
  return code;
}

// For the calls that list the arguments up to a null, which the variables may follow.
template <class Exec>
int replace_by_list(Exec exec, const char* program, const char* first, va_list rest,
                    bool has_variables) {
  size_t count = 0;
  va_list counted;
  va_copy(counted, rest);
  for (const char* each = first; each; each = va_arg(counted, char*)) count++;
  va_end(counted);
  auto all = static_cast<char**>(alloca((count + 1) * sizeof(char*)));
  for (size_t at = 0; at <= count; at++)
    all[at] = at ? va_arg(rest, char*) : const_cast<char*>(first);
  return replace_program(exec, program, all, has_variables ? va_arg(rest, char**) : environ);
}

// Python reads PYTHONPATH after this has run, so our hooks outlive a script that resets it.
__attribute__((constructor)) void begin() {
  if (children().needed.empty()) return;
  std::at_quick_exit([] { Log::mark_end(); });
  setenv("ALLOCBENCH_IMAGE", environment().image.c_str(), 1);
  std::string site = variable("ALLOCBENCH_SITE"), paths = variable("PYTHONPATH");
  if (!site.empty() && (paths + ":").rfind(site + ":", 0))
    setenv("PYTHONPATH", (paths.empty() ? site : site + ":" + paths).c_str(), 1);
}

__attribute__((destructor)) void end() { Log::mark_end(); }
}  // namespace
}  // namespace front

using front::children, front::replace_program;

EXPORTED int execve(const char* path, char* const arguments[], char* const given[]) noexcept {
  return replace_program(children().execve, path, arguments, given);
}

EXPORTED int execvpe(const char* file, char* const arguments[], char* const given[]) noexcept {
  return replace_program(children().execvpe, file, arguments, given);
}

EXPORTED int execv(const char* path, char* const arguments[]) noexcept {
  return replace_program(children().execve, path, arguments, environ);
}

EXPORTED int execvp(const char* file, char* const arguments[]) noexcept {
  return replace_program(children().execvpe, file, arguments, environ);
}

EXPORTED int fexecve(int file, char* const arguments[], char* const given[]) noexcept {
  return replace_program(children().fexecve, file, arguments, given);
}

#define LISTING_WRAPPER(name, exec, has_variables)                                           \
  EXPORTED int name(const char* program, const char* first, ...) noexcept {                  \
    va_list rest;                                                                            \
    va_start(rest, first);                                                                   \
    int code = front::replace_by_list(children().exec, program, first, rest, has_variables); \
    va_end(rest);                                                                            \
    return code;                                                                             \
  }

LISTING_WRAPPER(execl, execve, false)
LISTING_WRAPPER(execlp, execvpe, false)
LISTING_WRAPPER(execle, execve, true)

EXPORTED int system(const char* line) {
  return front::put_our_variables_back(), children().system(line);
}

EXPORTED FILE* popen(const char* line, const char* mode) {
  return front::put_our_variables_back(), children().popen(line, mode);
}

EXPORTED int posix_spawn(pid_t* pid, const char* path, const posix_spawn_file_actions_t* actions,
                         const posix_spawnattr_t* attributes, char* const arguments[],
                         char* const given[]) {
  return front::with_our_variables(given, [&](char** all) {
    return children().spawn(pid, path, actions, attributes, arguments, all);
  });
}

EXPORTED int posix_spawnp(pid_t* pid, const char* file, const posix_spawn_file_actions_t* actions,
                          const posix_spawnattr_t* attributes, char* const arguments[],
                          char* const given[]) {
  return front::with_our_variables(given, [&](char** all) {
    return children().spawnp(pid, file, actions, attributes, arguments, all);
  });
}

EXPORTED void _exit(int status) {
  front::Log::mark_end();
  children().exit(status);
  __builtin_unreachable();
}

EXPORTED void _Exit(int status) noexcept { _exit(status); }
