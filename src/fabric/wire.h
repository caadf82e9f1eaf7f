#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "ib/global_header.h"
#include "ib/packet.h"
#include "os/clock.h"
#include "os/mapping.h"

/// What a fabric's processes share about the network beyond it. docs/wire.md has the design.
namespace verbatim::fabric {

/// The network interface that a RoCE port's GIDs belong to. Linux gives loopback this index in
/// every namespace.
struct Interface {
  uint32_t index = 1;
  std::array<char, 16> name{"lo"};
};

/// Where an adapter takes packets from other machines.
struct Listening {
  Gid address;
  Interface interface;
};

enum class WireCounter : uint8_t {
  // Packets that were dropped as they arrived.
  kMalformed,
  kBadIcrc,
  kMisaddressed,  ///< No QP here is in a state to take it from that sender.
  kStale,         ///< A response, or a repeated Read or atomic, that nobody can be waiting for.
  kOutOfSequence,
  kNoReceive,
  kBusy,  ///< Its QP or region stayed in another's hands for too long.
  // The rest.
  kDuplicateRequests,
  kRetransmitted,
  kSequenceNaks,
  kTimeouts,
  kUnsent,  ///< Packets that the kernel would not take.
  kCount,
};

/// An adapter's part. It is all zeros unless the adapter listens.
struct WirePort {
  bool listens;
  Listening at;
  /// Its last run has ended.
  std::atomic<bool> closed;
  /// What each of its sockets can hold, as the kernel counts.
  uint32_t buffer_bytes;
  /// How many times slower than usual the machine is, as under an emulator. The short times by
  /// which a process and the broker tell what the other is doing are stretched by this.
  int slowness;
  /// The kernel has refused to segment for this interface.
  std::atomic<bool> sends_singly;
  /// How many packets fault rules have made wait in line: of those that leave, and that arrive.
  std::array<std::atomic<uint32_t>, 2> in_line;
  /// A Captures::Set: those that have had a process on this host.
  std::atomic<uint32_t> captures;
  std::array<std::atomic<uint64_t>, raw(WireCounter::kCount)> counters;

  std::atomic<uint64_t>& operator[](WireCounter counter) { return counters[raw(counter)]; }
};

/// An ACK that waits a moment for a reply to travel with. It is complete in itself, so the broker
/// can send it after its QP or its process has gone.
class HeldAck {
 public:
  struct Letter {
    GlobalHeader route;
    Packet packet;
  };

  /// Returns false if the place is taken.
  bool put(const Letter& letter, os::Time now) {
    State empty = kEmpty;
    if (!state_.compare_exchange_strong(empty, kChanging)) return false;
    letter_ = letter;
    since_.store(now, std::memory_order_relaxed);
    state_ = kFull;
    return true;
  }

  std::optional<Letter> take(os::Time if_held_since = os::kNever) {
    State full = kFull;
    if (state_ != kFull || since_.load(std::memory_order_relaxed) > if_held_since ||
        !state_.compare_exchange_strong(full, kChanging)) {
      return std::nullopt;
    }
    const Letter letter = letter_;
    state_.store(kEmpty, std::memory_order_release);
    return letter;
  }

 private:
  enum State : uint8_t { kEmpty, kChanging, kFull };

  std::atomic<State> state_;
  std::atomic<os::Time> since_;
  Letter letter_;
};

/// A process's part: how it and the broker share the reading of its socket.
struct alignas(os::kLineBytes) Station {
  /// How long a reader goes on with a socket that stays full.
  static constexpr std::chrono::microseconds kLongestTurn{500};
  static constexpr uint32_t kBatchesToTell = 32;

  /// When the present reader began, or zero. One at a time keeps packets in order.
  std::atomic<os::Time> reading;
  std::atomic<os::Time> last_poll;
  /// How many batches polls have read since the broker last took this count. A packet that a poll
  /// takes first still wakes the broker, but only inside the kernel, so the process has to tell it.
  std::atomic<uint32_t> batches;
  /// Since when the broker has left the socket to the process, or zero.
  std::atomic<os::Time> standing_by;
  HeldAck held_ack;
  /// Whether the socket to read is the one that went with OpenShortcut.
  std::atomic<bool> has_shortcut;

  bool broker_stands_by() const { return standing_by.load() != os::Time{}; }
  /// How long the broker sleeps between looks. Each look may take the process's core, and the sleep
  /// delays a process that stops polling, so it is a small part of the time that this has polled.
  os::Duration look_interval(os::Time now, int slowness) const {
    using namespace std::chrono_literals;
    const os::Time since = standing_by;
    return std::clamp<os::Duration>(since == os::Time{} ? 0ms : (now - since) / 32, slowness * 1ms,
                                    slowness * 4ms);
  }
};

}  // namespace verbatim::fabric
