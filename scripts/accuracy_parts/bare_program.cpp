// The plainest C program over the driver. It prints a name and its seconds on each line.
//
//   bare_program start
//   bare_program move BYTES CUBIN WORK...
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bare.h"

static const int SAMPLES = 9;
static const unsigned NON_BLOCKING = 1, PORTABLE = 1, DEVICE_MAP = 2, BLOCKS = 8192, THREADS = 256;

static void start_cuda() {
  void* context;
  call("cuInit", 0);
  call("cuDevicePrimaryCtxRetain", &context, 0);
  call("cuCtxSetCurrent", context);
}

// Seconds for a forked child to make a context and exit.
static double start_and_exit() {
  symbol("libcuda.so.1", "cuInit");  // a worker's parent has loaded the driver too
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

static void* load_module(const char* path) {
  alignas(64) static char image[1 << 22];
  FILE* file = fopen(path, "rb");
  expect_success(!file || !fread(image, 1, sizeof image, file) || !feof(file), "reading the cubin");
  void* module;
  call("cuModuleLoadData", &module, image);
  return module;
}

// Moves `nbytes` between pinned and device memory; `both` moves that many each way.
struct Mover {
  size_t nbytes;
  char *host, *device;
  void *stream, *second, *start, *end, *joined, *transform, *fill;
  Driver copy{"cuMemcpyAsync"}, launch{"cuLaunchKernel"};
  Driver record{"cuEventRecord"}, wait_for{"cuStreamWaitEvent"};

  Mover(size_t nbytes, const char* cubin) : nbytes(nbytes) {
    call("cuMemHostAlloc", &host, 2 * nbytes, PORTABLE | DEVICE_MAP);
    call("cuMemAlloc_v2", &device, 2 * nbytes);
    memset(host, 1, 2 * nbytes);
    call("cuStreamCreate", &stream, NON_BLOCKING);
    call("cuStreamCreate", &second, NON_BLOCKING);
    call("cuEventCreate", &start, 0);
    call("cuEventCreate", &end, 0);
    call("cuEventCreate", &joined, 0);
    void* module = load_module(cubin);
    call("cuModuleGetFunction", &transform, module, "transform");
    call("cuModuleGetFunction", &fill, module, "fill");
  }

  void run(void* kernel, void** arguments) {
    launch(kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, stream, arguments, (void**)nullptr);
  }

  void enqueue(const char* work) {
    size_t words = nbytes / 8, zero = 0;
    if (!strcmp(work, "h2d")) {
      copy(device, host, nbytes, stream);
    } else if (!strcmp(work, "d2h")) {
      copy(host, device, nbytes, stream);
    } else if (!strcmp(work, "both")) {
      wait_for(second, start, 0);
      copy(device, host, nbytes, stream);
      copy(host + nbytes, device + nbytes, nbytes, second);
      record(joined, second);
      wait_for(stream, joined, 0);
    } else if (!strcmp(work, "kernel-read")) {
      void* arguments[] = {&device, &host, &words, &zero, &zero};
      run(transform, arguments);
    } else {
      expect_success(strcmp(work, "kernel-write"), "looking the work up");
      void* arguments[] = {&host, &nbytes, &zero};
      run(fill, arguments);
    }
  }

  // The median of single moves, each between two events, after one that doesn't count.
  double seconds(const char* work) {
    float milliseconds[1 + SAMPLES];
    for (float& each : milliseconds) {
      record(start, stream);
      enqueue(work);
      record(end, stream);
      call("cuStreamSynchronize", stream);
      call("cuEventElapsedTime", &each, start, end);
    }
    qsort(milliseconds + 1, SAMPLES, sizeof(float), [](const void* a, const void* b) {
      return (*(float*)a > *(float*)b) - (*(float*)a < *(float*)b);
    });
    return milliseconds[1 + SAMPLES / 2] / 1e3;
  }
};

int main(int count, char** arguments) {
  if (count == 2 && !strcmp(arguments[1], "start")) {
    printf("start %.9g\n", start_and_exit());
  } else if (count > 4 && !strcmp(arguments[1], "move")) {
    start_cuda();
    Mover mover(strtoull(arguments[2], nullptr, 10), arguments[3]);
    for (int i = 4; i < count; i++) printf("%s %.9g\n", arguments[i], mover.seconds(arguments[i]));
  } else {
    fprintf(stderr, "usage: %s start | move BYTES CUBIN WORK...\n", arguments[0]);
    return 2;
  }
}
