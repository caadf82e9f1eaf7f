#include "model/nic/model.h"

#include "model/nic/backlog.h"
#include "model/nic/pipeline.h"
#include "os/error.h"

namespace verbatim::model {

/// As an event, it is its own waking or the next step of its Clear.
struct Thread : Event {
  ThreadId id;
  Backlog work;
  std::deque<Change> changes;
  /// The first of a list that has not had its doorbell yet.
  Message* unrung = nullptr;
  uint32_t outstanding = 0;
  /// Runs ahead of the calendar by the processor time that it has spent.
  Picoseconds clock = 0;
  bool scheduled = false;
  bool hungry = false;

  AdapterId adapter{};
  Picoseconds working = 0;
  Picoseconds clearing = 0;
};

/// The host's side: threads that post, wait for completions, and change contexts.
class NicModel::Engine {
 public:
  Engine(NicSpec nic, Observer* observer) : nic_(std::move(nic)), observer_(observer) {}

  [[gnu::noinline, gnu::flatten]] void post(const Request& request) {
    introduce(request.local);
    introduce(request.remote);
    enqueue(request);
  }

  void change(const Change& change) {
    adapter(change.adapter).introduce(change.type, change.number);
    thread(change.pace.thread).changes.push_back(change);
    enqueue({.opcode = kChange, .pace = change.pace});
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
        step();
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
  using Kind = Event::Kind;
  /// Of a request that only keeps the place of a Change in its thread's order.
  static constexpr auto kChange = Opcode(kOpcodeCount);
  /// A thread that is further ahead than this sleeps until the calendar has caught up.
  static constexpr Picoseconds kRunAhead = 10'000 * kNanosecond;

  Adapter& adapter(AdapterId id) {
    if (UNLIKELY(raw(id) >= adapters_.size())) add_adapters(id);
    return *adapters_[raw(id)];
  }

  [[gnu::noinline]] void add_adapters(AdapterId highest) {
    require(raw(highest) < kMaxAdapters, "the model takes at most 4096 adapters");
    while (adapters_.size() <= raw(highest)) {
      adapters_.push_back(
          std::make_unique<Adapter>(nic_, pipeline_.calendar(), observer_ != nullptr));
    }
  }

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

  void introduce(const End& end) {
    require(end.page_shift <= kMaxPageShift, "the model takes pages of at most 1 TiB");
    Adapter& its = adapter(end.adapter);
    its.introduce(ContextType::kQpc, raw(end.qp));
    its.introduce(ContextType::kCqc, raw(end.cq));
    if (LIKELY(end.region != kNoRegion)) its.introduce(ContextType::kMpt, raw(end.region));
  }

  void enqueue(const Request& request) {
    Thread& its = thread(request.pace.thread);
    const bool was_idle = its.work.empty();
    its.work.push(request).pace.window = std::clamp(request.pace.window, 1U, kMaxWindow);
    ++queued_;
    if (UNLIKELY(was_idle)) resume(its);
    while (queued_ >= lookahead_) step();
  }

  [[gnu::noinline, gnu::flatten]] void step() {
    Event& event = pipeline_.run();
    if (LIKELY(event.kind == Kind::kCompletion)) return finish(static_cast<Message&>(event));
    wake(static_cast<Thread&>(event));
  }

  [[gnu::noinline, gnu::flatten]] void resume(Thread& one) { go_on(one); }

  [[gnu::noinline]] void wake(Thread& one) {
    one.scheduled = false;
    if (one.kind == Kind::kClearRung)
      begin_clear(one);
    else if (one.kind == Kind::kClearPolled)
      poll_clear(one);
    else if (one.kind == Kind::kClearWritten)
      end_clear(one);
    resume(one);
  }

  void schedule(Thread& one, Kind kind, Picoseconds at) {
    one.scheduled = true;
    pipeline_.calendar().schedule(one, kind, at);
  }

  /// Starts as much of a thread's work as its pace allows.
  void go_on(Thread& one) {
    while (!one.scheduled && !one.work.empty()) {
      const Pace& pace = one.work.front().pace;
      if (one.outstanding >= pace.window) return ring(one);
      one.clock = std::max(one.clock, now());
      if (UNLIKELY(one.clock > now() + kRunAhead)) return schedule(one, Kind::kWake, one.clock);
      one.clock += pace.work;
      one.working += pace.work;
      --queued_;
      start(one, one.work.front());
      one.work.pop();
    }
    if (!one.work.empty()) return;
    one.work.shrink();
    if (!std::exchange(one.hungry, true)) hungry_.push_back(&one);
  }

  void start(Thread& one, const Request& request) {
    if (UNLIKELY(request.opcode == kChange)) {
      ring(one);
      one.adapter = one.changes.front().adapter;
      Pcie& pcie = adapter(one.adapter).pcie;
      const Picoseconds rung = pcie.ring(now(), pcie.write_of(sizeof(uint64_t)));
      return schedule(one, Kind::kClearRung, one.clock + rung);
    }
    Message& message = messages_.take();
    message.request = request;
    message.thread = &one;
    message.requester = adapters_[raw(request.local.adapter)].get();
    message.responder = adapters_[raw(request.remote.adapter)].get();
    message.qp = message.requester->qps[raw(request.local.qp)].get();
    message.offset = 0;
    if (one.unrung != nullptr && one.unrung->qp != message.qp) ring(one);
    one.adapter = message.request.local.adapter;
    message.posted = one.clock;
    ++one.outstanding;
    if (one.unrung != nullptr) {
      one.unrung->list.push(message);
    } else {
      one.unrung = &message;
    }
    if (message.request.rings_doorbell) ring(one);
  }

  void ring(Thread& one) {
    if (one.unrung == nullptr) return;
    pipeline_.ring(*std::exchange(one.unrung, nullptr), std::max(one.clock, now()));
  }

  void finish(Message& message) {
    ++finished_;
    ++message.requester->counts.requests;
    message.requester->counts.bytes += message.request.bytes;
    latency_ += now() - message.posted;
    if (UNLIKELY(observer_ != nullptr)) observer_->finished(message.request, message.posted, now());
    Thread& its = *message.thread;
    --its.outstanding;
    messages_.give_back(message);
    go_on(its);
  }

  HostContext& cleared_by(const Thread& one) {
    const Change& change = one.changes.front();
    return adapter(change.adapter).change(change.type, change.number);
  }

  /// The register write has reached the NIC.
  void begin_clear(Thread& one) {
    Adapter& its = adapter(one.adapter);
    HostContext& context = cleared_by(one);
    const Picoseconds poll = from_ns(nic_.pcie.read_ns);
    if (context.is_held()) {
      return schedule(one, Kind::kClearRung, now() + poll);
    }
    Trip trip{now()};
    trip.pass(its.pipeline, from_ns(nic_.clear.pipeline_ns));
    const Picoseconds done = trip.end();
    if (nic_.clear.protocol == ClearProtocol::kPlain) {
      context.version = its.new_version();
      return schedule(one, Kind::kClearWritten, done + from_ns(nic_.clear.update_ns));
    }
    context.version |= nic::Guard::kHeld;
    schedule(one, Kind::kClearPolled, done + poll);
  }

  /// The driver has read a register, to learn whether the context is still being fetched.
  void poll_clear(Thread& one) {
    if (cleared_by(one).fetches > 0) {
      return schedule(one, Kind::kClearPolled, now() + from_ns(nic_.pcie.read_ns));
    }
    const Change& change = one.changes.front();
    adapter(one.adapter).cache(change.type).write_back_before_clear(change.number);
    schedule(one, Kind::kClearWritten, now() + from_ns(nic_.clear.update_ns));
  }

  void end_clear(Thread& one) {
    Adapter& its = adapter(one.adapter);
    HostContext& context = cleared_by(one);
    ++context.contents;
    if (nic_.clear.protocol == ClearProtocol::kHeld) {
      context.version = its.new_version();
      for (TimedCache& cache : its.caches) cache.retry_held();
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
  size_t queued_ = 0;
  size_t lookahead_ = kLookahead;
  uint64_t finished_ = 0;
  Picoseconds start_ = 0;
  Waits latency_ = 0;
};

NicModel::NicModel(const NicSpec& nic, Observer* observer)
    : engine_(std::make_unique<Engine>(nic, observer)) {}
NicModel::~NicModel() = default;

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
