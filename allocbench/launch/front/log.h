// Each process's own log, which `traces/driver_log.py` reads.
//
// It is a mapped file, so it is whole after kill -9, and no descriptor stays open for the program
// to close and reuse. Its header counts the calls even when they are not recorded one by one.
#pragma once
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstring>
#include <mutex>

#include "environment.h"

namespace front {
enum Kind : std::uint8_t { PLAIN, PITCHED, STREAM_ORDERED, MAPPED, MANAGED, PINNED, ARRAY, KINDS };
// The memory behind a handle lives from CREATE until it is both released and unmapped.
enum Action : std::uint8_t { ALLOCATE, FREE, CREATE, RETAIN, MAP, UNMAP, RELEASE, RESET };

struct Call {
  Kind kind;
  Action action;
  std::uint16_t device = 0;
  u64 address = 0, nbytes = 0;
  u64 handle = 0;  // of the stream, of the memory that is mapped, or else of the context
  u64 start_ns = 0, end_ns = 0;
  std::int32_t thread = 0, result = 0;
};

struct Header {
  u64 calls, ended, error, served, refused, captures, allocating_ns, freeing_ns, most_used_bytes;
  u64 allocations[KINDS];
};

class Log {
 public:
  // Null unless an allocbench command started the program.
  static Log* get() {
    static Log* log = environment().folder.empty() ? nullptr : made<get>(".driver", ~0ull);
    return log;
  }

  // Null unless the program is being recorded. Its limit keeps it under half a gigabyte.
  static Log* of_tensors() {
    static Log* log = environment().records ? made<of_tensors>(".tensors", 1 << 23) : nullptr;
    return log;
  }

  void add(Call call) {
    static thread_local int thread, of_process;
    std::unique_lock<std::mutex> lock(mutex_);
    if (!open()) return;
    if (of_process != pid_) of_process = pid_, thread = syscall(SYS_gettid);
    call.thread = thread;
    if (environment().records && has_room()) {
      window_[header_->calls % WINDOW_CALLS] = call;
      __atomic_store_n(&header_->calls, header_->calls + 1, __ATOMIC_RELEASE);
    }
    bool frees = call.action == FREE || call.action == UNMAP || call.action == RELEASE;
    if (call.kind != PINNED)
      (frees ? header_->freeing_ns : header_->allocating_ns) += call.end_ns - call.start_ns;
    if (call.result || (call.action != ALLOCATE && call.action != CREATE)) return;
    u64 count = ++header_->allocations[call.kind];
    lock.unlock();  // the loader has a lock of its own, under which constructors allocate
    if ((count & (count - 1)) == 0 && this == get()) describe_process();
  }

  static void count(u64 Header::* counter) {
    if (Log* log = get()) {
      std::lock_guard<std::mutex> lock(log->mutex_);
      if (log->open()) ++(log->header_->*counter);
    }
  }

  // Reads the device's used memory whenever it may have grown more than 1% past its known peak.
  void meter(int device, u64 nbytes) {
    std::unique_lock<std::mutex> lock(mutex_);
    u64& at_most = used_at_most_[device % std::size(used_at_most_)];
    if (!header_ || (at_most += nbytes) <= header_->most_used_bytes / 100 * 101) return;
    lock.unlock();
    u64 available, total;
    if (DRIVER(cuMemGetInfo_v2)(&available, &total)) return;
    lock.lock();
    header_->most_used_bytes = std::max(header_->most_used_bytes, at_most = total - available);
  }

  // Takes no lock, so that a signal handler or the child of a vfork may call it.
  static void mark_end(bool ended = true) {
    Log* log = get();
    Header* header = log ? __atomic_load_n(&log->header_, __ATOMIC_ACQUIRE) : nullptr;
    if (header && log->pid_ == getpid()) __atomic_store_n(&header->ended, ended, __ATOMIC_RELAXED);
  }

 private:
  static constexpr u64 HEADER_BYTES = 1 << 16;  // the largest size of page
  static constexpr u64 WINDOW_CALLS = 1 << 13, WINDOW_BYTES = WINDOW_CALLS * sizeof(Call);
  static_assert(sizeof(Call) == 56 && WINDOW_BYTES % HEADER_BYTES == 0);

  Log(const char* suffix, u64 most_calls) : suffix_(suffix), most_calls_(most_calls) {}

  template <Log* (*log)()>
  static Log* made(const char* suffix, u64 most_calls) {
    pthread_atfork([] { log()->mutex_.lock(); }, [] { log()->mutex_.unlock(); },
                   [] { log()->start_afresh(), log()->mutex_.unlock(); });
    return new Log(suffix, most_calls);
  }

  void start_afresh() { header_ = nullptr, window_ = nullptr, failed_ = false; }

  std::string path(const char* suffix) const {
    return environment().folder + "/" + std::to_string(pid_) + "-" + image_ + suffix;
  }

  bool open() {
    if (!header_ && !failed_) {
      int saved = errno;
      pid_ = getpid(), image_ = environment().image;
      while (mknod(path(suffix_).c_str(), S_IFREG | 0600, 0) && errno == EEXIST)
        image_ = std::to_string(now_ns());  // an earlier fork had the same pid
      errno = saved;
      __atomic_store_n(&header_, static_cast<Header*>(map(0, HEADER_BYTES)), __ATOMIC_RELEASE);
    }
    return header_;
  }

  bool has_room() {
    if (header_->calls == most_calls_) fail(EFBIG);
    if (!failed_ && header_->calls % WINDOW_CALLS == 0) {
      if (window_) munmap(window_, WINDOW_BYTES);
      window_ = static_cast<Call*>(map(HEADER_BYTES + header_->calls * sizeof(Call), WINDOW_BYTES));
    }
    return !failed_;
  }

  // The disk's blocks are taken first, as a store into a hole of a full disk raises SIGBUS.
  void* map(u64 offset, u64 nbytes) {
    int saved = errno, file = ::open(path(suffix_).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    int error = file < 0 ? errno : !may_write(offset + nbytes) ? EFBIG : EINTR;
    while (error == EINTR) error = posix_fallocate(file, offset, nbytes);
    void* at =
        error ? nullptr : mmap(nullptr, nbytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, offset);
    if (at == MAP_FAILED) error = errno, at = nullptr;
    if (file >= 0) close(file);
    if (error) fail(error);
    errno = saved;
    return at;
  }

  // A write past the process's limit would raise SIGXFSZ.
  static bool may_write(u64 nbytes) {
    rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) || nbytes <= limit.rlim_cur;
  }

  // Deleting a file needs neither room nor a descriptor. The folder goes when the command ends.
  void fail(int error) {
    failed_ = true;
    if (header_) {
      header_->error = error;
    } else if (unlink((environment().folder + "/whole").c_str()) && errno != ENOENT) {
      say("can't write a log in " + environment().folder + ": " + std::strerror(error));
    }
  }

  // Its libraries show which framework it uses, and which driver.
  void describe_process() const {
    std::string names, changed;
    auto add = [](dl_phdr_info* library, size_t, void* text) {
      return static_cast<std::string*>(text)->append(library->dlpi_name).append("\n"), 0;
    };
    dl_iterate_phdr(add, &names);
    write(".libraries", names);
    for (const auto& [name, value] : environment().wanted)
      if (variable(name.c_str()) != value) changed += name + "\n";
    if (!changed.empty()) write(".changed", changed);
  }

  void write(const char* suffix, const std::string& text) const {
    int saved = errno, file = ::open(path(suffix).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file >= 0 && may_write(text.size())) dprintf(file, "%s", text.c_str());
    if (file >= 0) close(file);
    errno = saved;
  }

  const char* const suffix_;
  const u64 most_calls_;
  std::mutex mutex_;
  Header* header_ = nullptr;
  Call* window_ = nullptr;
  bool failed_ = false;
  int pid_ = 0;
  std::string image_;
  u64 used_at_most_[16] = {};
};
}  // namespace front
