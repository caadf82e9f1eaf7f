#pragma once

#include <optional>
#include <vector>

#include "model/host/sharing.h"

namespace verbatim::model::host {

/// How many lines a core has brought into each of its caches.
struct Fills {
  uint64_t l1 = 0;
  uint64_t l2 = 0;
};

/// The cores' own caches. A line stays in one until a cacheful of others has come in after its last
/// use, which is close to LRU and needs no list.
class Cores {
 public:
  explicit Cores(const Processor& processor)
      : capacity_{processor.l1_bytes / kLineBytes, processor.l2_bytes / kLineBytes} {}

  /// Which cache still has a line that was last used at `then`.
  std::optional<Source> level_of(trace::ThreadId core, Fills then) const;
  /// Notes a use of a line from `source`, and returns the time of it.
  Fills use(trace::ThreadId core, std::optional<Source> source);

 private:
  static constexpr uint32_t kCores = 1024;

  Fills capacity_;
  std::array<Fills, kCores> fills_{};
};

/// What one access, or one run of them, does to one line.
struct Touch {
  trace::ThreadId agent;
  trace::StackId site;
  Operation operation;
  ByteMask bytes;
  uint64_t accesses;
  uint64_t passes;  ///< How often each of the bytes is touched.

  bool writes() const { return operation != Operation::kLoad; }
  bool operator==(const Touch&) const = default;
};

struct Outcome {
  /// Empty if no core supplied the line. Never kPeer: that is for the processor to say.
  std::optional<Source> source;
  uint64_t bounces = 0;
  bool falsely = false;
  /// The write that made the bounces necessary, if one did.
  std::optional<Touch> cause;
};

/// One line under MESIF, with the bytes that each agent has used of it.
class Line {
 public:
  Outcome touch(const Touch& touch, Cores& cores);
  /// A DMA that is the last thing to have happened here finds no core in its way when it comes
  /// again, and is only counted. False for any other, which needs touch().
  bool repeat(const Touch& dma) {
    if (dma != last_touch_) return false;
    ++repeats_;
    return true;
  }
  size_t users() const { return users_.size(); }

 private:
  /// In rising order of right to supply the line. The NIC keeps no copy.
  enum State : uint8_t { kInvalid, kShared, kForward, kExclusive, kModified };

  /// What an agent did between two writes by others.
  struct Turn {
    ByteMask used = 0;
    ByteMask written = 0;
  };

  struct User {
    trace::ThreadId agent;
    State state = kInvalid;
    bool has_had_it = false;
    Fills last_use;
    Turn latest;
    Turn previous;
    /// What others have done since its last access.
    ByteMask changed = 0;
    uint64_t missed_writes = 0;
    uint64_t missed_reads = 0;
  };

  User& user(trace::ThreadId agent);
  static uint64_t interruptions(const User& self, const Touch& touch);
  void settle_repeats();
  void tell_others(const User& self, const Touch& touch);

  std::vector<User> users_;
  Touch last_write_{};
  Touch last_touch_{};
  uint64_t repeats_ = 0;
};

}  // namespace verbatim::model::host
