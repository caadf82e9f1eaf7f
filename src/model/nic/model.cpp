#include "model/nic/model.h"

#include "model/nic/backlog.h"
#include "model/nic/pipeline.h"
#include "os/error.h"

namespace verbatim::model {

/// As an event, it is its own waking.
struct Thread : Event {
  /// What it wakes to find.
  enum class Awaited : uint8_t { kNothing, kItsClock, kClearRung, kClearPolled, kClearWritten };

  Awaited awaited = Awaited::kNothing;
  ThreadId id;
  Backlog work;
  /// The first and last of a list that has not had its doorbell yet.
  Message* unrung = nullptr;
  Message* last_unrung = nullptr;
  uint32_t outstanding = 0;
  /// Runs ahead of the calendar by the processor time that it has spent.
  Picoseconds clock = 0;
  bool hungry = false;

  AdapterId adapter{};
  Picoseconds working = 0;
  Picoseconds clearing = 0;
  std::deque<Change> changes;
};

/// The host's side: threads that post, wait for completions, and change contexts.
class NicModel::Engine {
 public:
  Engine(NicSpec nic, Observer* observer) : nic_(std::move(nic)), observer_(observer) {}

  void introduce(AdapterId id, ContextType type, uint32_t number) {
    require(raw(id) < kMaxAdapters, "the model takes at most 4096 adapters");
    while (adapters_.size() <= raw(id)) {
      adapters_.push_back(std::make_unique<Adapter>(nic_, pipeline_.calendar()));
    }
    adapter(id).introduce(type, number);
    has_many_objects_ |= number >= kManyObjects;
  }

  void post(const Request& request) {
    Thread& its = thread(request.pace.thread);
    const bool was_idle = its.work.empty();
    Request& queued = its.work.push();
    queued = request;
    if (UNLIKELY(request.pace.window - 1 >= kMaxWindow)) {
      queued.pace.window = std::clamp(request.pace.window, 1U, kMaxWindow);
    }
    ++queued_;
    if (UNLIKELY(was_idle)) resume(its);
    while (queued_ >= lookahead_) step();
  }

  void change(const Change& change) {
    thread(change.pace.thread).changes.push_back(change);
    post({.opcode = kChange, .pace = change.pace});
  }

  void drain() {
    for (;;) {
      for (const auto& one : threads_) {
        if (one->work.empty()) ring(*one);
      }
      if (pipeline_.calendar().empty()) return;
      while (!pipeline_.calendar().empty()) step();
    }
  }

  void run(uint64_t requests, os::FunctionRef<void(ThreadId)> refill) {
    // Work that is made on demand is bounded already, and its threads must not wait for each other.
    lookahead_ = SIZE_MAX;
    for (const uint64_t goal = finished_ + requests; finished_ < goal;) {
      if (!hungry_.empty()) {
        Thread& one = *hungry_.back();
        hungry_.pop_back();
        one.hungry = false;
        refill(one.id);
      } else if (pipeline_.calendar().empty()) {
        break;
      } else {
        step(goal);
      }
    }
    lookahead_ = kLookahead;
  }

  Picoseconds now() const { return pipeline_.now(); }

  Totals totals() const {
    Totals totals{std::max<Picoseconds>(now() - start_, 0), latency_};
    const Picoseconds elapsed = std::max<Picoseconds>(totals.elapsed, 1);
    for (const auto& one : adapters_) totals.adapters.push_back(one->totals_at(now(), elapsed));
    for (const auto& one : threads_) {
      AdapterTotals& its = totals.adapters[raw(one->adapter)];
      its.note(Resource::kProcessor, double(one->working) / elapsed);
      its.note(Resource::kClears, double(one->clearing) / elapsed);
    }
    return totals;
  }

  void reset_totals() {
    start_ = now();
    latency_ = 0;
    for (const auto& one : adapters_) one->reset_totals(now());
    for (const auto& one : threads_) one->working = one->clearing = 0;
  }

  std::function<void(const Change&)> when_cleared;

 private:
  using Awaited = Thread::Awaited;
  /// Of a request that only keeps the place of a Change in its thread's order.
  static constexpr auto kChange = Opcode(kOpcodeCount);
  /// A thread that is further ahead than this sleeps until the calendar has caught up.
  static constexpr Picoseconds kRunAhead = 10'000 * kNanosecond;
  /// From about here, the state of the objects outgrows the processor's nearer caches.
  static constexpr uint32_t kManyObjects = 4096;

  Adapter& adapter(AdapterId id) { return *adapters_[raw(id)]; }

  Thread& thread(ThreadId id) {
    if (UNLIKELY(raw(id) >= threads_.size())) add_threads(id);
    return *threads_[raw(id)];
  }

  [[gnu::noinline]] void add_threads(ThreadId highest) {
    require(raw(highest) < kMaxThreads, "the model takes at most 1048576 threads");
    while (threads_.size() <= raw(highest)) {
      threads_.push_back(std::make_unique<Thread>());
      threads_.back()->id = ThreadId(threads_.size() - 1);
    }
  }

  /// Goes as far as the host's next event, and on from there until `goal` requests have finished or
  /// a thread is hungry.
  [[gnu::noinline, gnu::flatten]] void step(uint64_t goal = 0) {
    do {
      Event& event = pipeline_.run();
      if (LIKELY(event.kind == Event::Kind::kCompletion)) {
        finish(static_cast<Message&>(event));
      } else {
        wake(static_cast<Thread&>(event));
      }
    } while (finished_ < goal && hungry_.empty());
  }

  [[gnu::noinline, gnu::flatten]] void resume(Thread& one) { go_on(one); }

  [[gnu::noinline]] void wake(Thread& one) {
    switch (std::exchange(one.awaited, Awaited::kNothing)) {
      case Awaited::kClearRung: begin_clear(one); break;
      case Awaited::kClearPolled: poll_clear(one); break;
      case Awaited::kClearWritten: end_clear(one); break;
      default: break;
    }
    resume(one);
  }

  void sleep(Thread& one, Awaited what, Picoseconds until) {
    one.awaited = what;
    pipeline_.calendar().schedule(one, Event::Kind::kWake, until);
  }

  /// Starts as much of a thread's work as its pace allows.
  void go_on(Thread& one) {
    while (!one.work.empty()) {
      if (one.awaited != Awaited::kNothing) return;
      const Request& request = one.work.front();
      if (one.outstanding >= request.pace.window) return ring(one);
      const Picoseconds clock = std::max(one.clock, now());
      if (UNLIKELY(clock - now() > kRunAhead)) return sleep(one, Awaited::kItsClock, clock);
      one.clock = clock + request.pace.work;
      one.working += request.pace.work;
      --queued_;
      one.work.pop();
      UNLIKELY(request.opcode == kChange) ? start_clear(one) : start(one, request);
    }
    one.work.shrink();
    if (!std::exchange(one.hungry, true)) hungry_.push_back(&one);
  }

  void start(Thread& one, const Request& request) {
    Message& message = messages_.take();
    message.asked = request;
    message.thread = &one;
    message.requester = &adapter(request.local.adapter);
    message.responder = &adapter(request.remote.adapter);
    message.qp = &message.requester->qp(request.local.qp);
    message.offset = 0;
    message.chained = nullptr;
    message.posted = one.clock;
    prefetch<sizeof(QueuePair)>(message.qp);
    if (UNLIKELY(has_many_objects_)) prefetch_objects(message);
    one.adapter = request.local.adapter;
    ++one.outstanding;
    if (one.unrung == nullptr && request.rings_doorbell) return pipeline_.ring(message, one.clock);
    chain(one, message);
  }

  /// They are needed some hundreds of events later.
  [[gnu::always_inline]] static void prefetch_objects(const Message& message) {
    message.requester->prefetch_contexts(message.asked.local);
    message.responder->prefetch_contexts(message.asked.remote);
  }

  [[gnu::noinline, gnu::flatten]] void chain(Thread& one, Message& message) {
    if (one.unrung != nullptr && one.unrung->qp != message.qp) ring(one);
    (one.unrung == nullptr ? one.unrung : one.last_unrung->chained) = &message;
    one.last_unrung = &message;
    if (message.asked.rings_doorbell) ring(one);
  }

  void ring(Thread& one) {
    if (LIKELY(one.unrung == nullptr)) return;
    pipeline_.ring(*std::exchange(one.unrung, nullptr), std::max(one.clock, now()));
  }

  void finish(Message& message) {
    ++finished_;
    ++message.requester->counts.requests;
    message.requester->counts.bytes += message.asked.bytes;
    latency_ += now() - message.posted;
    if (UNLIKELY(observer_ != nullptr)) observer_->finished(message.asked, message.posted, now());
    Thread& its = *message.thread;
    --its.outstanding;
    messages_.give_back(message);
    go_on(its);
  }

  HostContext& cleared_by(const Thread& one) {
    const Change& change = one.changes.front();
    return adapter(change.adapter).change(change.type, change.number);
  }

  [[gnu::noinline]] void start_clear(Thread& one) {
    ring(one);
    one.adapter = one.changes.front().adapter;
    Pcie& pcie = adapter(one.adapter).pcie;
    sleep(one, Awaited::kClearRung, one.clock + pcie.ring(now(), pcie.write_of(sizeof(uint64_t))));
  }

  /// The register write has reached the NIC.
  void begin_clear(Thread& one) {
    Adapter& its = adapter(one.adapter);
    HostContext& context = cleared_by(one);
    const Picoseconds poll = from_ns(nic_.pcie.read_ns);
    if (context.is_held()) {
      return sleep(one, Awaited::kClearRung, now() + poll);
    }
    const Picoseconds done =
        Trip::through(its.pipeline, now(), from_ns(nic_.clear.pipeline_ns)).end();
    if (nic_.clear.protocol == ClearProtocol::kPlain) {
      context.version = its.new_version();
      return sleep(one, Awaited::kClearWritten, done + from_ns(nic_.clear.update_ns));
    }
    context.version |= nic::Guard::kHeld;
    sleep(one, Awaited::kClearPolled, done + poll);
  }

  /// The driver has read a register, to learn whether the context is still being fetched.
  void poll_clear(Thread& one) {
    if (cleared_by(one).fetches > 0) {
      return sleep(one, Awaited::kClearPolled, now() + from_ns(nic_.pcie.read_ns));
    }
    const Change& change = one.changes.front();
    adapter(one.adapter).for_each_cache([&](auto& cache) {
      if (cache.kHolds == change.type) cache.write_back_before_clear(change.number);
    });
    sleep(one, Awaited::kClearWritten, now() + from_ns(nic_.clear.update_ns));
  }

  void end_clear(Thread& one) {
    Adapter& its = adapter(one.adapter);
    HostContext& context = cleared_by(one);
    ++context.contents;
    if (nic_.clear.protocol == ClearProtocol::kHeld) {
      context.version = its.new_version();
      its.for_each_cache([](auto& cache) { cache.retry_held(); });
    }
    ++its.counts.clears;
    one.clearing += now() - one.clock;
    if (observer_ != nullptr) observer_->cleared(one.changes.front(), one.clock, now());
    if (when_cleared) when_cleared(one.changes.front());
    one.changes.pop_front();
  }

  const NicSpec nic_;
  Observer* observer_;
  Pipeline pipeline_{nic_, observer_};
  Pool<Message> messages_;
  std::vector<std::unique_ptr<Adapter>> adapters_;
  std::vector<std::unique_ptr<Thread>> threads_;
  /// Those that have started all their work.
  std::vector<Thread*> hungry_;
  bool has_many_objects_ = false;
  size_t queued_ = 0;
  size_t lookahead_ = kLookahead;
  uint64_t finished_ = 0;
  Picoseconds start_ = 0;
  Waits latency_ = 0;
};

NicModel::NicModel(const NicSpec& nic, Observer* observer)
    : engine_(std::make_unique<Engine>(nic, observer)) {}
NicModel::~NicModel() = default;

void NicModel::introduce(AdapterId adapter, ContextType type, uint32_t number) {
  engine_->introduce(adapter, type, number);
}
void NicModel::post(const Request& request) { engine_->post(request); }
void NicModel::change(const Change& change) { engine_->change(change); }
void NicModel::when_cleared(std::function<void(const Change&)> call) {
  engine_->when_cleared = std::move(call);
}
void NicModel::drain() { engine_->drain(); }
void NicModel::run(uint64_t requests, os::FunctionRef<void(ThreadId)> refill) {
  engine_->run(requests, refill);
}
Picoseconds NicModel::now() const { return engine_->now(); }
Totals NicModel::totals() const { return engine_->totals(); }
void NicModel::reset_totals() { engine_->reset_totals(); }

}  // namespace verbatim::model
