#pragma once

#include <optional>
#include <set>

#include "fabric/location.h"
#include "os/clock.h"
#include "os/mapping.h"
#include "trace/event.h"
#include "trace/ring.h"
#include "trace/stacks.h"

namespace verbatim::trace {

/// Owns a fabric's stream, and merges its rings. Processes that open the device while it lives
/// write to it, and wait for it when their rings are full. A fabric has one at most.
class Reader {
 public:
  using Consumer = os::FunctionRef<void(const Event&)>;

  explicit Reader(const fabric::Location& location, Detail detail = Detail::kEverything);
  Reader(const Reader&) = delete;
  ~Reader();

  /// Hands over what has been written so far, and returns how many events that was. Never waits.
  size_t drain(Consumer consume);

  std::span<const Frame> frames(StackId stack) const { return stacks_[stack]; }
  size_t stack_count() const { return stacks_.size(); }

 private:
  /// What we know of one ring and its thread.
  struct Source {
    uint64_t head = 0;
    uint64_t tail = 0;
    bool ended = false;
    uint16_t defining = 0;
    std::vector<Frame> frames;
    /// By their places in the ring's table, once any is defined.
    std::vector<StackId> stacks;
  };

  Stream& stream() const { return *memory_.as<Stream>(); }
  std::vector<Pid> find_the_dead();
  void merge(Consumer consume);
  /// The ring's next record, if it has a sound one.
  std::optional<Record> peek(uint32_t index);
  void take(uint32_t index, const Record& record, Consumer consume);
  void free_ring(uint32_t index, Consumer consume);

  std::string link_;
  os::Fd file_;
  os::Mapping memory_;
  std::vector<Source> sources_;
  /// Used again and again, since clearing one takes longer than filling it.
  Event event_{};
  std::set<Pid> processes_;
  Stacks stacks_;
  os::Time next_roll_call_;
};

}  // namespace verbatim::trace
