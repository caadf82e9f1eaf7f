#pragma once

#include <algorithm>
#include <array>
#include <optional>

#include "ib/limits.h"
#include "os/clock.h"

namespace verbatim::link::wire {

/// A reliable requester's record of which packets to send, and when: go-back-N, with a window that
/// shrinks on loss. It does no I/O. Packets are numbered from zero, and never wrap. A Read takes
/// the numbers of its responses.
class SendWindow {
 public:
  /// A request packet that only its own responses can acknowledge.
  struct Fetch {
    uint64_t begin;
    uint64_t end;
    /// Its work request's place in the send ring, and first packet.
    uint64_t position;
    uint64_t first;
  };
  enum class Alarm : uint8_t { kNone, kWentBack, kGaveUp };

  /// The oldest packet that is not acknowledged, the next to send, and the first never sent.
  uint64_t acked() const { return acked_; }
  uint64_t next() const { return next_; }
  uint64_t fresh() const { return fresh_; }

  /// One request may always go, however many responses it asks for.
  bool has_room(uint32_t packets, os::Time now) const {
    return now >= pause_end_ && (next_ == acked_ || next_ - acked_ + packets <= size_);
  }
  /// The window never grows beyond `most`.
  void note_sent(uint32_t packets, uint32_t most, os::Time now);

  uint32_t fetches() const { return fetch_count_; }
  /// Call this before note_sent(), the first time that it is sent.
  void add_fetch(const Fetch& fetch) { fetch_at(fetch_count_++) = fetch; }
  const Fetch* fetch_with(uint64_t packet);

  /// The responder has executed all before `end`. If a response among those is missing, this stops
  /// there, goes back, and returns false.
  bool acknowledge(uint64_t end, os::Time now);
  /// The response for acked() has been placed.
  void take_response(os::Time now);
  /// The packet acked() is missing.
  void go_back(os::Time now);
  /// The packet acked() found no receive. Returns how often in a row it has.
  uint32_t pause(os::Duration delay, os::Time now);

  /// Tries again after a few round trips of silence, and at least every `timeout`. Gives up once
  /// the silence has lasted for `limit`.
  Alarm check(os::Duration timeout, std::optional<os::Duration> limit, os::Time now);

 private:
  static constexpr uint32_t kFirstSize = 32;
  static constexpr uint32_t kLeastSize = 4;
  /// A receiver that stops polling mostly holds its ACK for one millisecond.
  static constexpr os::Duration kLeastPatience = std::chrono::milliseconds(2);

  Fetch& fetch_at(uint32_t index) { return fetches_[(oldest_fetch_ + index) % fetches_.size()]; }
  void advance(uint64_t end, os::Time now);
  void rewind(uint32_t size, os::Time now);

  uint64_t acked_ = 0;
  uint64_t next_ = 0;
  uint64_t fresh_ = 0;

  /// It doubles each round trip up to the threshold, and then grows by one.
  uint32_t size_ = kFirstSize;
  uint32_t threshold_ = UINT32_MAX;
  uint32_t most_ = kFirstSize;
  uint32_t credit_ = 0;
  /// It has gone back to acked() already, so more news of that gap is old.
  bool recovering_ = false;
  uint32_t pauses_ = 0;

  os::Time pause_end_{};
  os::Time last_heard_{};
  os::Time last_tried_{};
  os::Duration patience_ = kLeastPatience;
  /// The end of the packets whose round trip is being timed, or zero.
  uint64_t timed_ = 0;
  os::Time timed_since_{};

  uint32_t oldest_fetch_ = 0;
  uint32_t fetch_count_ = 0;
  std::array<Fetch, limits::kOutstandingReads> fetches_{};
};

}  // namespace verbatim::link::wire
