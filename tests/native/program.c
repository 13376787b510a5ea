// A CUDA program that knows nothing of allocbench. It finds the driver as the static runtime does,
// and each scenario checks one thing that a program may rely on. `program A B` runs two in turn.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

typedef uint64_t u64;
typedef int (*Function)(u64, u64, u64, u64, u64);
static const u64 MiB = 1 << 20, PER_THREAD = 2;
static Function get_address;
static u64 context, version;

static Function find(const char* name, u64 flags) {
  Function found = NULL;
  get_address((u64)name, (u64)&found, version, flags, 0);
  return found;
}

#define FIVE(a, b, c, d, e, ...) (u64)(a), (u64)(b), (u64)(c), (u64)(d), (u64)(e)
#define TRY(name, ...) find(#name, 0)(FIVE(__VA_ARGS__, 0, 0, 0, 0, 0))
#define CALL(name, ...) expect(TRY(name, __VA_ARGS__), 0, #name, __LINE__)
#define CHECK(condition) expect(condition, 1, #condition, __LINE__)

static void expect(int found, int wanted, const char* what, int line) {
  if (found != wanted) printf("line %d: %s gave %d\n", line, what, found), exit(1);
}

static void use_device(int device) {
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);
}

static u64 take(u64 nbytes) {
  u64 block = 0;
  return CALL(cuMemAlloc, &block, nbytes), block;
}

static u64 new_stream(void) {
  u64 stream = 0;
  return CALL(cuStreamCreate, &stream, 1), stream;
}

static u64 available(void) {
  u64 nbytes = 0, total;
  return CALL(cuMemGetInfo, &nbytes, &total), nbytes;
}

static void fill(u64 block, int value, u64 nbytes, u64 stream) {
  CALL(cuMemsetD8Async, block, value, nbytes, stream);
  CALL(cuStreamSynchronize, stream);
}

static int last_byte(u64 block, u64 nbytes) {
  unsigned char value = 0;
  return CALL(cuMemcpyDtoH, &value, block + nbytes - 1, 1), value;
}

static void dawdle(void* unused) { (void)unused, usleep(100000); }

// Returns a stream that will write to the block a tenth of a second from now.
static u64 late_writer(u64 block, u64 nbytes) {
  u64 stream = new_stream();
  fill(block, 0, nbytes, stream);  // loads the driver's own kernel, which waits for the context
  CALL(cuLaunchHostFunc, stream, dawdle);
  CALL(cuMemsetD8Async, block, 0xaa, nbytes, stream);
  return stream;
}

static void check_next_owner(u64 nbytes, u64 stream) {
  u64 next = take(nbytes);
  fill(next, 0x11, nbytes, stream);
  CALL(cuCtxSynchronize, 0);
  CHECK(last_byte(next, nbytes) == 0x11);
  CALL(cuMemFree, next);
}

static void next_owner(void) {
  for (u64 nbytes = 4096; nbytes < 16 * MiB; nbytes *= 1024) {
    u64 block = take(nbytes), other = new_stream();
    late_writer(block, nbytes);
    CALL(cuMemFree, block);
    check_next_owner(nbytes, other);
  }
}

static void free_waits(void) {
  u64 block = take(4096), stream = late_writer(take(4096), 4096);
  CALL(cuMemFree, block);
  puts(TRY(cuStreamQuery, stream) ? "returned at once" : "waited");
  CALL(cuCtxSynchronize, 0);
}

struct Handle {
  u64 words[8];
};

// The other process of `ipc`, which gets the handle on its input.
static void opener(void) {
  struct Handle handle;
  u64 block;
  CHECK(fread(&handle, sizeof handle, 1, stdin) == 1);
  int (*open)(u64*, struct Handle, unsigned);
  *(Function*)&open = find("cuIpcOpenMemHandle", 0);
  CHECK(open(&block, handle, 1) == 0 && last_byte(block, 1) == 0x22);
  CALL(cuIpcCloseMemHandle, block);
}

static void ipc(void) {
  u64 first = take(4096), second = take(4096);
  fill(first, 0x11, 4096, 0), fill(second, 0x22, 4096, 0);
  struct Handle handle;
  if (TRY(cuIpcGetMemHandle, &handle, second)) return (void)puts("refused");
  if (find("cuIpcOpenMemHandle", 0)) {
    FILE* other = popen("exec /proc/$PPID/exe opener", "w");
    CHECK(fwrite(&handle, sizeof handle, 1, other) == 1 && pclose(other) == 0);
  } else {
    CHECK(handle.words[0] == second);  // the stand-in's handle is the address that it opens
  }
  puts("shared");
}

static void address_range(void) {
  enum { CONTEXT = 1, MEMORY_TYPE = 2, START = 11, SIZE = 12 };
  u64 sizes[] = {1000, 3 * MiB + 5, 70 * MiB};
  for (int index = 0; index < 3; index++) {
    u64 nbytes = sizes[index], block = take(nbytes), start = 0, found = 0;
    CHECK(block % 256 == 0);
    CALL(cuMemGetAddressRange, &start, &found, block + nbytes - 1);
    CHECK(start == block && found == nbytes);
    CALL(cuPointerGetAttribute, &start, START, block + 7);
    CALL(cuPointerGetAttribute, &found, SIZE, block + 7);
    CHECK(start == block && found == nbytes);
    int type = 0;
    CALL(cuPointerGetAttribute, &found, CONTEXT, block);
    CALL(cuPointerGetAttribute, &type, MEMORY_TYPE, block);
    CHECK(found == context && type == 2);
    if (find("cuMemRetainAllocationHandle", 0))
      CHECK(TRY(cuMemRetainAllocationHandle, &found, block) != 0);
  }
}

static void pitched(void) {
  u64 block, pitch = 0;
  CALL(cuMemAllocPitch, &block, &pitch, 1000, 30, 4);
  printf("pitch %d\n", (int)pitch);
  CHECK(TRY(cuMemAllocPitch, &block, &pitch, 1000, 30, 3) != 0);
}

static void capture(void) {
  u64 kept = take(4096), block = take(4096), stream = new_stream(), other = new_stream(), graph;
  late_writer(block, 4096);
  CALL(cuStreamBeginCapture, stream, 2);
  CALL(cuMemsetD8Async, kept, 1, 4096, stream);
  CALL(cuMemFree, block);
  CALL(cuMemFree, take(4096));
  available();
  CALL(cuStreamEndCapture, stream, &graph);
  check_next_owner(4096, other);
}

// A free that a capture forbids leaves the block to its owner.
static void forbidden_free(void) {
  u64 block = take(4096), stream = new_stream(), graph;
  CALL(cuStreamBeginCapture, stream, 0);
  int failed = TRY(cuMemFree, block);
  TRY(cuStreamEndCapture, stream, &graph);
  if (!failed) return;
  CALL(cuMemFree, take(1));
  CHECK(take(4096) != block);
  CALL(cuMemFree, block);
}

static void freed_in_capture(void) {
  u64 block = take(64 * MiB), small = take(1), stream = new_stream(), graph;
  CALL(cuStreamBeginCapture, stream, 2);
  CALL(cuMemFree, block);
  CALL(cuStreamEndCapture, stream, &graph);
  CALL(cuMemFree, small), CALL(cuCtxSynchronize, 0);
  CHECK(take(64 * MiB) == block);
}

// Memory that was freed is there for the calls that the driver serves itself.
static void room_for_others(void) {
  enum { HEAP_SIZE = 2 };
  u64 all = available(), stream = new_stream(), graph;
  CALL(cuMemFree, take(all / 10 * 6));
  CALL(cuStreamBeginCapture, stream, 2);
  u64 block = take(all / 10 * 8);
  CALL(cuStreamEndCapture, stream, &graph);
  CALL(cuMemFree, block), CALL(cuMemFree, take(all / 10 * 6));
  CALL(cuCtxSetLimit, HEAP_SIZE, all / 10 * 6);
}

static void* take_until_it_fails(void* unused) {
  CALL(cuCtxSetCurrent, context);
  for (u64 block; !TRY(cuMemAlloc, &block, 100 * MiB);) continue;
  return unused;
}

// The runtime destroys its context at exit, while other threads may still run.
static void ends_beside_a_thread(void) {
  pthread_t thread;
  take(1), pthread_create(&thread, NULL, take_until_it_fails, NULL), usleep(50000);
  CALL(cuDevicePrimaryCtxRelease, 0);
  pthread_join(thread, NULL);
}

static void free_on_stream(void) {
  for (int round = 0; round < 2; round++) {
    u64 block = take(4 * MiB), other = new_stream(), stream = late_writer(block, 4 * MiB);
    CALL(cuMemFreeAsync, block, stream);
    check_next_owner(4 * MiB, other);
  }
}

static void reset(void) {
  u64 before = available();
  for (int round = 0; round < 2; round++) {
    take(200 * MiB), CALL(cuMemFree, take(4096));
    if (round) CALL(cuDevicePrimaryCtxRelease, 0);
    if (!round) CALL(cuDevicePrimaryCtxReset, 0), TRY(cuDevicePrimaryCtxRelease, 0);
    use_device(0);
    check_next_owner(4096, new_stream());
  }
  CHECK(available() + 100 * MiB > before);
}

static void cached_is_free(void) {
  u64 before = available(), block = take(512 * MiB);
  CHECK(available() + 500 * MiB < before);
  CALL(cuMemFree, block);
  CHECK(available() + 64 * MiB > before);
}

static void out_of_memory(void) {
  u64 all = available(), block;
  CALL(cuMemFree, take(all / 10 * 6));
  CALL(cuMemFree, take(all / 10 * 8));
  CALL(cuMemAllocAsync, &block, all / 10 * 7, 0);
  CALL(cuMemFreeAsync, block, 0), CALL(cuCtxSynchronize, 0);
  CALL(cuMemFree, take(available() - 64 * MiB));
  CHECK(TRY(cuMemAlloc, &block, 2 * all) == 2);
  check_next_owner(4096, new_stream());
}

static void wrong_pointers(void) {
  u64 first = take(4096), block = take(4096), pooled;
  CHECK(TRY(cuMemFree, block + 512) == 1);
  CALL(cuMemFree, block);
  CHECK(TRY(cuMemFree, block) == 1);
  CHECK(TRY(cuMemAlloc, &block, 0) == 1);
  CALL(cuMemFree, 0), CALL(cuMemFree, first);
  CALL(cuMemAllocAsync, &pooled, 4096, 0), CALL(cuMemFree, pooled);
  check_next_owner(4096, new_stream());
}

// A block of device 0, which device 1 writes.
static void peer(void) {
  u64 owner = context, early = take(4096), other = new_stream();
  use_device(1);
  CALL(cuCtxEnablePeerAccess, owner, 0);
  CALL(cuCtxPushCurrent, owner);
  u64 late = take(100 * MiB);
  CALL(cuCtxPopCurrent, &owner);
  fill(late, 7, 100 * MiB, 0), late_writer(early, 4096);
  CALL(cuMemFree, take(4096));
  late_writer(early, 4096);
  CALL(cuCtxSetCurrent, owner);
  CHECK(last_byte(late, 100 * MiB) == 7);
  CALL(cuMemFree, early);
  u64 next = take(4096);
  fill(next, 0x11, 4096, other);
  CALL(cuCtxSetCurrent, context), CALL(cuCtxSynchronize, 0), CALL(cuCtxSetCurrent, owner);
  CHECK(last_byte(next, 4096) == 0x11);
}

static void* churn(void* number) {
  CALL(cuCtxSetCurrent, context);
  unsigned seed = (uintptr_t)number, value = seed;
  u64 stream = new_stream(), blocks[8] = {0}, sizes[8];
  for (int step = 0; step < 200; step++) {
    int at = rand_r(&seed) % 8;
    if (blocks[at]) {
      CALL(cuStreamSynchronize, stream);
      CHECK(last_byte(blocks[at], sizes[at]) == (int)value);
      CALL(cuMemsetD8Async, blocks[at], 0xff, sizes[at], stream);
      step % 4 ? CALL(cuMemFree, blocks[at]) : CALL(cuMemFreeAsync, blocks[at], stream);
    }
    blocks[at] = take(sizes[at] = 1 + rand_r(&seed) % (1 << rand_r(&seed) % 18));
    CALL(cuMemsetD8Async, blocks[at], value, sizes[at], stream);
    if (step % 50 == 0) available();
  }
  return CALL(cuStreamSynchronize, stream), NULL;
}

static void threads(void) {
  pthread_t all[4];
  for (uintptr_t at = 0; at < 4; at++) pthread_create(&all[at], NULL, churn, (void*)(at + 1));
  for (int at = 0; at < 4; at++) pthread_join(all[at], NULL);
}

static void* on_own_default_stream(void* block) {
  CALL(cuCtxSetCurrent, context);
  CHECK(find("cuMemAllocAsync", PER_THREAD)((u64)block, 600, 0, 0, 0) == 0);
  CHECK(find("cuMemFreeAsync", PER_THREAD)(*(u64*)block, 0, 0, 0, 0) == 0);
  return NULL;
}

static void every_kind(void) {
  u64 plain = take(100), block, pitch, handle, stream = new_stream();
  CALL(cuMemAllocPitch, &block, &pitch, 1000, 3, 4), CALL(cuMemFree, block);
  CALL(cuMemAllocAsync, &block, 500, stream), CALL(cuMemFreeAsync, block, stream);
  pthread_t thread;
  pthread_create(&thread, NULL, on_own_default_stream, &block), pthread_join(thread, NULL);
  int properties[8] = {1, 0, 1, 0}, access[3] = {1, 0, 3};
  CALL(cuMemAddressReserve, &block, 2 * MiB);
  CALL(cuMemCreate, &handle, 2 * MiB, properties);
  CALL(cuMemMap, block, 2 * MiB, 0, handle), CALL(cuMemRelease, handle);
  CALL(cuMemSetAccess, block, 2 * MiB, access, 1);
  CALL(cuMemFree, plain), CALL(cuMemUnmap, block, 2 * MiB);
  CALL(cuMemHostAlloc, &block, 8192), CALL(cuMemFreeHost, block);
  take(7);
}

static void only_pinned(void) {
  u64 block;
  CALL(cuMemHostAlloc, &block, 8192);
}

static void many(void) {
  for (int step = 1; step <= 10000; step++) CALL(cuMemFree, take(step));
}

static void one_on_a_stream(void) {
  u64 block;
  CALL(cuMemAllocAsync, &block, 1, 0);
}

static void many_streams(void) {
  for (u64 step = 0, block, stream; step < 40000; step++) {
    CALL(cuMemAllocAsync, &block, 1, stream = new_stream()), CALL(cuMemFreeAsync, block, stream);
    CALL(cuStreamSynchronize, stream), CALL(cuStreamDestroy, stream);
  }
}

// For `trial`. The variable MODE makes it misbehave.
static void work(void) {
  const char* mode = getenv("MODE") ? getenv("MODE") : "";
  if (!strcmp(mode, "crash")) printf("giving up on %s\n", getenv("TOKEN")), fflush(stdout), abort();
  if (!strcmp(mode, "hang") && !fork()) setsid();
  if (!strcmp(mode, "hang")) sleep(600);
  if (!strcmp(mode, "large")) CALL(cuMemFree, take(1024 * MiB));
  struct timespec began, ended;
  clock_gettime(CLOCK_MONOTONIC, &began);
  for (int step = 0; step < 50; step++) CALL(cuMemFree, take(4 * MiB));
  clock_gettime(CLOCK_MONOTONIC, &ended);
  double seconds = ended.tv_sec - began.tv_sec + (ended.tv_nsec - began.tv_nsec) / 1e9;
  printf("checksum: %d\n", !strcmp(mode, "random") ? getpid() : !strcmp(mode, "change"));
  printf("rate: %.1f\n", 50 / seconds);
}

static void one(void) { take(12345); }
static void too_much(void) {
  u64 block;
  CHECK(TRY(cuMemAlloc, &block, 1ull << 40) == 2);
}
static void second_device(void) { use_device(1); }
static void die(void) { fflush(stdout), raise(SIGKILL); }

// What a daemon does, before it opens a file of its own.
static void close_all(void) {
  for (int file = 3; file < 1024; file++) close(file);
  CHECK(open("own.txt", O_WRONLY | O_CREAT, 0600) == 3);
}

// Runs `one` in a new program with no variables, or else ends, in the way that HOW names.
static void goes_on(void) {
  char how[20] = {0}, self[4096] = {0}, line[4200], *none[] = {NULL};
  char* arguments[] = {self, "one", NULL};
  strncpy(how, getenv("HOW"), sizeof how - 1);
  CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
  snprintf(line, sizeof line, "'%s' one", self);
  if (!strcmp(how, "execle")) execle(self, self, "one", NULL, none);
  if (!strcmp(how, "fexecve")) fexecve(open(self, O_RDONLY), arguments, none);
  clearenv();
  if (!strcmp(how, "execl")) execl(self, self, "one", NULL);
  if (!strcmp(how, "execlp")) execlp("env", "env", self, "one", NULL);
  if (!strcmp(how, "system")) _Exit(system(line));
  if (!strcmp(how, "popen")) quick_exit(pclose(popen(line, "r")));
  exit(1);
}

// A look-up that depends on who makes it, and one that finds nothing.
static void look_ups(void) {
  Dl_info found;
  CHECK(dladdr(dlsym(RTLD_NEXT, "execve"), &found) != 0);
  puts(strrchr(found.dli_fname, '/') + 1);
  CHECK(!dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuNothing") && dlerror());
}

#define ENTRY(name) {#name, name}
static const struct {
  const char* name;
  void (*run)(void);
} SCENARIOS[] = {
    ENTRY(next_owner),
    ENTRY(free_waits),
    ENTRY(ipc),
    ENTRY(opener),
    ENTRY(address_range),
    ENTRY(pitched),
    ENTRY(capture),
    ENTRY(free_on_stream),
    ENTRY(reset),
    ENTRY(cached_is_free),
    ENTRY(out_of_memory),
    ENTRY(wrong_pointers),
    ENTRY(peer),
    ENTRY(threads),
    ENTRY(every_kind),
    ENTRY(only_pinned),
    ENTRY(many),
    ENTRY(one),
    ENTRY(work),
    ENTRY(too_much),
    ENTRY(second_device),
    ENTRY(die),
    ENTRY(close_all),
    ENTRY(look_ups),
    ENTRY(forbidden_free),
    ENTRY(freed_in_capture),
    ENTRY(room_for_others),
    ENTRY(ends_beside_a_thread),
    ENTRY(goes_on),
    ENTRY(many_streams),
    ENTRY(one_on_a_stream),
};

int main(int count, char** arguments) {
  void* driver = dlopen(getenv("DRIVER") ? getenv("DRIVER") : "libcuda.so.1", RTLD_NOW);
  CHECK(driver != NULL);
  ((Function)dlsym(driver, "cuDriverGetVersion"))((u64)&version, 0, 0, 0, 0);
  if (getenv("CUDA_VERSION_WANTED")) version = atoi(getenv("CUDA_VERSION_WANTED"));
  get_address = (Function)dlsym(driver, "cuGetProcAddress_v2");
  get_address = find("cuGetProcAddress", 0);
  CALL(cuInit, 0);
  use_device(0);
  for (int index = 1; index < count; index++) {
    size_t at = 0, known = sizeof SCENARIOS / sizeof *SCENARIOS;
    while (at < known && strcmp(SCENARIOS[at].name, arguments[index])) at++;
    CHECK(at < known);
    SCENARIOS[at].run();
  }
  return 0;
}
