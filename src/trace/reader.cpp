#include "trace/reader.h"

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <queue>

#include "os/memory_map.h"

namespace verbatim::trace {
namespace {

constexpr std::chrono::milliseconds kRollCallInterval{20};

template <class... Happenings>
constexpr bool kinds_match() {
  return ((Body(Happenings{}).index() == Happenings::kKind) && ...);
}
static_assert(kinds_match<FrameDefined, ProcessObserved, Accessed, Released, Acquired, PagesLost,
                          Forking, UndefinedFieldUsed, Sleeping, Woken>());

struct Decoder {
  size_t bytes;
  void (*decode)(Body& body, const std::byte* from);
};

template <class... Happenings>
constexpr auto decoders_for(std::type_identity<std::variant<Happenings...>> /*body*/) {
  return std::array{Decoder{sizeof(Happenings), [](Body& body, const std::byte* from) {
                              std::memcpy(&body.emplace<Happenings>(), from, sizeof(Happenings));
                            }}...};
}
constexpr auto kDecoders = decoders_for(std::type_identity<Body>());

Pid process_of(const Ring& ring) { return Pid(ring.owner >> 32); }

}  // namespace

Reader::Reader(const fabric::Location& location, Detail detail)
    : link_(location.events()),
      file_(os::create_memory_file("verbatim-events", sizeof(Stream))),
      memory_(os::Mapping::of_file(file_.get(), {0, sizeof(Stream)})) {
  stream().reader = Pid(getpid());
  stream().pid_namespace = os::FileId::at("/proc/self/ns/pid").inode;
  stream().detail = detail;
  stream().heartbeat = 1;
  stream().magic = Stream::kMagic;
  std::filesystem::remove(link_);
  std::filesystem::remove(location.unseen());
  std::filesystem::create_symlink(
      std::filesystem::canonical("/proc/self/fd") / std::to_string(file_.get()), link_);
}

Reader::~Reader() {
  std::error_code ignored;
  if (std::filesystem::equivalent(link_, "/proc/self/fd/" + std::to_string(file_.get()), ignored)) {
    std::filesystem::remove(link_, ignored);
  }
  stream().magic = 0;
}

size_t Reader::drain(Consumer consume) {
  size_t count = 0;
  const auto counted = [&](const Event& event) {
    ++count;
    consume(event);
  };
  // In this order, so that all that the dead wrote is merged before they are announced.
  const std::vector<Pid> dead = find_the_dead();
  merge(counted);
  for (uint32_t index = 0; index < sources_.size(); ++index) {
    if (sources_[index].ended) free_ring(index, counted);
  }
  for (const Pid process : dead) {
    processes_.erase(process);
    counted({.process = process, .body = ProcessEnded{}});
  }
  if (stream().lost && stream().lost.exchange(false)) counted({.body = EventsLost{}});
  return count;
}

std::vector<Pid> Reader::find_the_dead() {
  std::vector<Pid> dead;
  const os::Time now = os::Clock::now();
  if (now < next_roll_call_) return dead;
  next_roll_call_ = now + kRollCallInterval;
  for (const Pid process : processes_) {
    if (os::sys(SYS_kill, process, 0) == -ESRCH) dead.push_back(process);
  }
  sources_.resize(std::min(stream().rings_used.load(), Stream::kRings));
  for (uint32_t index = 0; index < sources_.size(); ++index) {
    const Ring& ring = stream().rings[index];
    const auto thread = static_cast<uint32_t>(ring.owner);
    if (thread == 0) continue;
    processes_.insert(process_of(ring));
    sources_[index].ended =
        ring.closed || os::sys(SYS_tgkill, process_of(ring), thread, 0) == -ESRCH;
  }
  return dead;
}

/// A record's causes were published before it took its number. So if that number is below one that
/// we read before looking at the rings, we see them all.
[[gnu::flatten]] void Reader::merge(Consumer consume) {
  ++stream().heartbeat;
  const uint64_t horizon = stream().sequence;
  const uint32_t used = std::min(stream().rings_used.load(), Stream::kRings);
  sources_.resize(std::max<size_t>(sources_.size(), used));

  using Next = std::pair<uint64_t, uint32_t>;
  std::priority_queue<Next, std::vector<Next>, std::greater<>> queue;
  for (uint32_t index = 0; index < sources_.size(); ++index) {
    sources_[index].tail = stream().rings[index].tail;
    if (const auto record = peek(index)) queue.emplace(record->sequence, index);
  }
  while (!queue.empty() && queue.top().first < horizon) {
    const uint32_t index = queue.top().second;
    queue.pop();
    const uint64_t limit = queue.empty() ? horizon - 1 : std::min(horizon - 1, queue.top().first);
    std::optional<Record> record;
    while ((record = peek(index)) && record->sequence <= limit) take(index, *record, consume);
    if (record) queue.emplace(record->sequence, index);
  }
}

std::optional<Record> Reader::peek(uint32_t index) {
  Source& source = sources_[index];
  if (source.head == source.tail) return std::nullopt;
  Ring& ring = stream().rings[index];
  Record record{};
  std::memcpy(&record, ring.at(source.head), sizeof record);
  const uint64_t unread = source.tail - source.head;
  if (record.kind < kDecoders.size() && record.body_bytes == kDecoders[record.kind].bytes &&
      record.tail_bytes <= Record::kMaxTailBytes && record.bytes() <= unread &&
      unread <= Ring::kBytes) {
    return record;
  }
  // A wild store of the program's has hit the ring.
  ring.head = source.head = source.tail;
  stream().lost = true;
  return std::nullopt;
}

void Reader::take(uint32_t index, const Record& record, Consumer consume) {
  Source& source = sources_[index];
  Ring& ring = stream().rings[index];
  const std::byte* start = ring.at(source.head);
  const std::byte* tail = start + record.tail_offset();
  const std::string_view text(reinterpret_cast<const char*>(tail), record.tail_bytes);
  // The writer's core has these lines.
  constexpr uint64_t kAhead = 2048;
  if (source.tail - source.head > kAhead + 128) {
    __builtin_prefetch(ring.at(source.head + kAhead));
    __builtin_prefetch(ring.at(source.head + kAhead + 64));
  }
  Event& event = event_;
  event.process = process_of(ring);
  event.thread = ring.thread;
  kDecoders[record.kind].decode(event.body, start + sizeof record);

  // A stack's frames come together, so anything else ends them.
  const auto* frame = std::get_if<FrameDefined>(&event.body);
  if (source.defining != 0 && (frame == nullptr || frame->depth == 0)) {
    source.stacks.resize(std::max<size_t>(source.stacks.size(), source.defining + 1));
    source.stacks[std::exchange(source.defining, 0)] =
        stacks_.add(std::exchange(source.frames, {}));
  }
  if (frame != nullptr) {
    source.defining = record.stack;
    source.frames.push_back({std::string(text), frame->address});
  } else {
    event.stack = record.stack < source.stacks.size() ? source.stacks[record.stack] : StackId{};
    const bool has_path = std::holds_alternative<DeviceOpened>(event.body) ||
                          std::holds_alternative<Registered>(event.body);
    event.path = has_path ? text : std::string_view();
    event.sges = {reinterpret_cast<const ibv_sge*>(tail),
                  has_path ? 0 : record.tail_bytes / sizeof(ibv_sge)};
    consume(event);
  }

  // Now and then, since each store takes a line from the writers.
  constexpr uint32_t kStep = Ring::kBytes / 16;
  const uint64_t before = std::exchange(source.head, source.head + record.bytes());
  if (before / kStep != source.head / kStep) {
    ring.head = source.head;
    ++stream().heartbeat;
  }
}

void Reader::free_ring(uint32_t index, Consumer consume) {
  Ring& ring = stream().rings[index];
  if (sources_[index].tail != 0) consume({process_of(ring), ring.thread, {}, ThreadEnded{}});
  sources_[index] = {};
  ring.head = ring.tail = 0;
  ring.closed = false;
  ring.owner = 0;
}

}  // namespace verbatim::trace
