// The plainest C loops over the driver, as a yardstick for the harness. accuracy.py builds it.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

static void* library;

template <class... Arguments>
static void call(const char* name, Arguments... arguments) {
  if (int code = ((int (*)(Arguments...))dlsym(library, name))(arguments...)) {
    fprintf(stderr, "%s returned %d\n", name, code);
    exit(1);
  }
}

static double now() {
  using namespace std::chrono;
  return duration<double>(steady_clock::now().time_since_epoch()).count();
}

static void start_cuda() {
  void* context;
  call("cuInit", 0);
  call("cuDevicePrimaryCtxRetain", &context, 0);
  call("cuCtxSetCurrent", context);
}

// Seconds for a forked child to make a context and exit.
static double start_and_exit() {
  double start = now();
  if (fork() == 0) {
    start_cuda();
    _exit(0);
  }
  int status;
  wait(&status);
  if (status) exit(1);
  return now() - start;
}

// Seconds for one copy of 1 GiB between pinned and device memory, in a loop of them.
static double copy(bool inward) {
  const size_t nbytes = 1 << 30, count = 8;
  void *host, *device, *stream;
  start_cuda();
  call("cuMemHostAlloc", &host, nbytes, 0);
  call("cuMemAlloc_v2", &device, nbytes);
  call("cuStreamCreate", &stream, 1);
  memset(host, 1, nbytes);
  double start = 0;
  for (size_t turns : {size_t(1), count}) {
    start = now();
    for (size_t i = 0; i < turns; i++)
      call("cuMemcpyAsync", inward ? device : host, inward ? host : device, nbytes, stream);
    call("cuStreamSynchronize", stream);
  }
  return (now() - start) / count;
}

int main(int, char** arguments) {
  if (!(library = dlopen("libcuda.so.1", RTLD_NOW))) return fprintf(stderr, "%s\n", dlerror()), 1;
  bool start = !strcmp(arguments[1], "start");
  printf("%.9g\n", start ? start_and_exit() : copy(!strcmp(arguments[1], "h2d")));
}
