// Streams and events. Work runs on the thread that waits for it, and no sooner: the latest moment
// that CUDA allows, and so the one most likely to expose a missing dependency.
#include <thread>

#include "state.h"

namespace standin {
struct Event {
  Device* device;
  bool timed;
  Mark mark = {};
  shared_ptr<u64> time_ns = {};  // of the latest record
};
static auto& streams = forever<Handles<Stream>>();
static auto& events = forever<Handles<Event>>();
static auto& progress = forever<std::condition_variable_any>();

u64 clock_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

void check(Device& device) { require(!device.error, device.error); }

// The error shows up in some later call, so say now what caused it.
void fault(Device& device, Result error, const string& what, u64 address) {
  fprintf(stderr, "stand-in: device %d: %s (%#llx)\n", device.ordinal, what.c_str(), address);
  device.error = error;
}

static shared_ptr<Stream> new_stream(Device& device, bool blocking) {
  auto& all = device.streams;
  auto destroyed = [](auto& stream) { return stream.use_count() == 1 && stream->waiting.empty(); };
  all.erase(std::remove_if(all.begin(), all.end(), destroyed), all.end());
  return all.emplace_back(new Stream{&device, blocking});
}

shared_ptr<Stream> stream_at(u64 handle) {
  if (handle > 2) return streams.at(handle);
  static thread_local shared_ptr<Stream> per_thread[8];
  auto& stream = handle == 2 ? per_thread[current().ordinal] : current().legacy;
  return stream ? stream : stream = new_stream(current(), true);
}

static Mark tail(shared_ptr<Stream> stream) { return {stream, stream->queued}; }

// The work on other streams that the legacy stream's rules put before this stream's next.
static std::vector<Mark> implicit_waits(const shared_ptr<Stream>& stream) {
  std::vector<Mark> marks;
  auto& legacy = stream->device->legacy;
  if (!stream->blocking) return marks;
  for (auto& other : stream->device->streams)
    if (other != stream && other->blocking && (stream == legacy || other == legacy))
      if (!tail(other).done()) marks.push_back(tail(other));
  return marks;
}

Mark enqueue(shared_ptr<Stream> stream, std::function<void()> run, Mark after) {
  static u64 uses;
  if (stream->capture) return {};
  stream->waiting.push_back({std::move(run), implicit_waits(stream)});
  if (!after.done()) stream->waiting.back().after.push_back(after);
  stream->last_use = ++uses;
  return {stream, ++stream->queued};
}

void finish(Mark mark) {
  while (!mark.done()) {
    Stream& stream = *mark.stream;
    if (stream.running) {
      progress.wait(mutex);
    } else if (auto& after = stream.waiting.front().after; after.empty()) {
      auto run = std::move(stream.waiting.front().run);
      stream.waiting.pop_front();
      stream.running = true;
      if (run) run();
      stream.running = false, stream.finished++;
      progress.notify_all();
    } else if (after.back().done()) {
      after.pop_back();
    } else {
      finish(after.back());
    }
  }
}

// The stream used last goes first, since it is the likeliest to depend on the others.
void finish(Device& device) {
  std::map<u64, Mark, std::greater<>> marks;
  for (auto& stream : device.streams)
    if (!tail(stream).done()) marks[stream->last_use] = tail(stream);
  for (auto& [use, mark] : marks) finish(mark);
}

void finish_all() {
  for (int i = 0; i < config.devices; i++) finish(devices[i]);
}

static void synchronize(Mark mark) {
  finish(mark);
  settle_pools();
  if (mark.stream) check(*mark.stream->device);
}

// A query must not block, so work that is asked about a second time runs on a thread of its own.
static void query(Mark mark) {
  if (mark.stream) check(*mark.stream->device);
  if (mark.done()) return;
  auto stream = mark.stream;
  stream->wanted = std::max(stream->wanted, std::min(stream->asked, mark.count));
  stream->asked = std::max(stream->asked, mark.count);
  if (stream->wanted > stream->finished && !std::exchange(stream->has_worker, true))
    std::thread([stream] {
      std::lock_guard lock(mutex);
      while (stream->wanted > stream->finished) finish({stream, stream->wanted});
      stream->has_worker = false;
    }).detach();
  Unlocked unlocked;
  std::this_thread::yield();
  throw NOT_READY;
}

// The legacy stream is idle only when the blocking streams are.
static Mark end_of(u64 handle) {
  auto stream = stream_at(handle);
  bool joins = stream == stream->device->legacy && !implicit_waits(stream).empty();
  return joins ? enqueue(stream, nullptr) : tail(stream);
}

API(cuStreamCreate, CONTEXT, u64* out, unsigned flags) {
  require(flags <= 1);
  *out = streams.add(new_stream(current(), flags == 0), &current());
}
API(cuStreamCreateWithPriority, CONTEXT, u64* out, unsigned flags, int) {
  cuStreamCreate_body(out, flags);
}
API(cuCtxGetStreamPriorityRange, CONTEXT, int* least, int* greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
}
API(cuStreamDestroy_v2, CONTEXT, u64 stream) { streams.remove(stream); }
API(cuStreamSynchronize, CONTEXT, u64 stream) { synchronize(end_of(stream)); }
API(cuStreamQuery, CONTEXT, u64 stream) { query(end_of(stream)); }
API(cuStreamGetCtx, INIT, u64 stream, Device** out) { *out = stream_at(stream)->device; }
API(cuStreamGetCtx_v2, INIT, u64 stream, Device** out, void** green) {
  *out = stream_at(stream)->device;
  if (green) *green = nullptr;
}
API(cuLaunchHostFunc, CONTEXT, u64 stream, void (*function)(void*), void* data) {
  enqueue(stream_at(stream), [=] {
    Unlocked unlocked;
    function(data);
  });
}

// A capture drops its work, and makes no graph. It is here for the calls that break one.
void forbid_in_capture(Device& device, bool unless_relaxed) {
  bool broke = false;
  for (auto& stream : device.streams)
    if (stream->capture && !(unless_relaxed && stream->is_relaxed))
      stream->capture = Stream::INVALIDATED, broke = true;
  require(!broke, STREAM_CAPTURE_UNSUPPORTED);
}
API(cuStreamIsCapturing, CONTEXT, u64 stream, int* out) { *out = stream_at(stream)->capture; }
API(cuStreamBeginCapture_v2, CONTEXT, u64 handle, int mode) {
  require(handle > 1, STREAM_CAPTURE_UNSUPPORTED);
  require(!stream_at(handle)->capture, ILLEGAL_STATE);
  stream_at(handle)->capture = Stream::CAPTURING, stream_at(handle)->is_relaxed = mode == 2;
}
API(cuStreamEndCapture, CONTEXT, u64 handle, void** graph) {
  auto capture = std::exchange(stream_at(handle)->capture, Stream::IDLE);
  *graph = nullptr;
  require(capture, ILLEGAL_STATE), require(capture == Stream::CAPTURING, STREAM_CAPTURE_INVALIDATED);
}
API(cuStreamWaitEvent, CONTEXT, u64 stream, u64 event, unsigned) {
  enqueue(stream_at(stream), nullptr, events.at(event)->mark);
}

API(cuEventCreate, CONTEXT, u64* out, unsigned flags) {
  constexpr unsigned DISABLE_TIMING = 2;
  *out = events.add(make_shared<Event>(Event{&current(), !(flags & DISABLE_TIMING)}), &current());
}
API(cuEventDestroy_v2, CONTEXT, u64 event) { events.remove(event); }
API(cuEventQuery, CONTEXT, u64 event) { query(events.at(event)->mark); }
API(cuEventSynchronize, CONTEXT, u64 event) { synchronize(events.at(event)->mark); }

API(cuEventRecord, CONTEXT, u64 handle, u64 stream) {
  auto event = events.at(handle);
  require(event->device == stream_at(stream)->device, INVALID_HANDLE);
  event->time_ns = make_shared<u64>();
  event->mark = enqueue(stream_at(stream), [time_ns = event->time_ns] {
    static u64 last;
    *time_ns = last = std::max(clock_ns(), last + 1);
  });
}

API(cuCtxRecordEvent, INIT, Device* context, u64 handle) {
  require(cuda_version() >= 12050, NOT_SUPPORTED);
  auto event = events.at(handle);
  require(event->device == &context_at(context), INVALID_HANDLE);
  forbid_in_capture(*context);
  auto joining = make_shared<Stream>(Stream{context, false});
  event->mark = {};
  for (auto& stream : context->streams)
    if (!tail(stream).done()) event->mark = enqueue(joining, nullptr, tail(stream));
}

API(cuEventElapsedTime, CONTEXT, float* milliseconds, u64 from, u64 to) {
  auto start = events.at(from), end = events.at(to);
  require(start->timed && end->timed && start->time_ns && end->time_ns, INVALID_HANDLE);
  require(start->device == end->device, INVALID_HANDLE);
  query(end->mark), query(start->mark);
  *milliseconds = int64_t(*end->time_ns - *start->time_ns) / 1e6;
}
API(cuEventElapsedTime_v2, CONTEXT, float* milliseconds, u64 from, u64 to) {
  cuEventElapsedTime_body(milliseconds, from, to);
}
}  // namespace standin
