#pragma once

#include <algorithm>
#include <bit>
#include <utility>

#include "model/nic/spec.h"

/// The resources that serve in order of arrival. Each is booked at the present time and says when
/// the job can start, so it needs no events of its own.
namespace verbatim::model {

constexpr Picoseconds from_ns(double nanoseconds) {
  return static_cast<Picoseconds>(nanoseconds * kNanosecond);
}

/// Cuts bytes into pieces whose size is a power of two.
class Pieces {
 public:
  explicit constexpr Pieces(uint32_t bytes) : shift_(std::countr_zero(bytes)) {}
  /// Nothing still takes one.
  constexpr uint32_t of(uint32_t bytes) const { return ((bytes - (bytes > 0)) >> shift_) + 1; }

 private:
  int shift_;
};

class Server {
 public:
  /// Gives when the job starts.
  Picoseconds book(Picoseconds now, Picoseconds time) {
    const Picoseconds start = std::max(free_at_, now);
    free_at_ = start + time;
    booked_ += time;
    return start;
  }

  Picoseconds busy_until(Picoseconds now) const { return booked_ - backlog(now); }
  void reset(Picoseconds now) { booked_ = backlog(now); }

 private:
  Picoseconds backlog(Picoseconds now) const { return std::max<Picoseconds>(free_at_ - now, 0); }

  Picoseconds free_at_ = 0;
  /// Set apart, or GCC updates the two as a vector, which takes twice the instructions.
  alignas(16) Picoseconds booked_ = 0;
};

/// A way through several servers, one after another. Their queues drain side by side, so only the
/// longest wait counts.
struct Trip {
  /// When the servers are booked.
  Picoseconds now = 0;
  Picoseconds start = now;
  Picoseconds time = 0;

  /// One that begins at `server`.
  static Trip through(Server& server, Picoseconds now, Picoseconds time) {
    return {now, server.book(now, time), time};
  }

  void wait_until(Picoseconds other) { start = std::max(start, other); }
  void pass(Server& server, Picoseconds its_time) {
    wait_until(server.book(now, its_time));
    time += its_time;
  }
  /// It has stood still until `later`, and all its waits are yet to come.
  void put_off(Picoseconds later) { start += later - std::exchange(now, later); }
  Picoseconds end() const { return start + time; }
};

/// A NIC's arbiters keep doorbells, WQEs, contexts and bare headers from queueing behind payload.
enum class Traffic : uint8_t { kPayload, kControl };

/// One direction of a link.
class Wire : public Server {
 public:
  explicit Wire(double gbps) : per_256_bytes_(from_ns(256 * 8 / gbps)) {}

  Picoseconds time_for(uint32_t bytes) const { return bytes * per_256_bytes_ >> 8; }

  /// Control traffic waits only for its own kind, but takes its time from later payload.
  Picoseconds book(Picoseconds now, Traffic traffic, Picoseconds time) {
    const Picoseconds in_order = Server::book(now, time);
    if (traffic == Traffic::kPayload) return in_order;
    const Picoseconds start = std::max(control_free_at_, now);
    control_free_at_ = start + time;
    return start;
  }

  void wait_to_carry(Trip& trip, Traffic traffic, Picoseconds time) {
    trip.wait_until(book(trip.now, traffic, time));
  }

  void carry(Trip& trip, Traffic traffic, Picoseconds time) {
    wait_to_carry(trip, traffic, time);
    trip.time += time;
  }

 private:
  Picoseconds per_256_bytes_;
  Picoseconds control_free_at_ = 0;
};

class Pcie {
 public:
  /// A TLP's framing, sequence number, header and CRC.
  static constexpr uint32_t kRequestBytes = 24;
  static constexpr uint32_t kCompletionBytes = 20;

  /// What a transfer of some size takes of each resource.
  struct Read {
    Picoseconds to_host, to_nic, tags;
    /// If it never has to wait.
    Picoseconds length;
  };
  struct Write {
    Picoseconds wire;
  };

  explicit Pcie(const PcieSpec& spec)
      : to_host(spec.gbps),
        to_nic(spec.gbps),
        writes_(spec.max_payload),
        completions_(std::min(spec.max_payload, spec.max_read)),
        reads_(spec.max_read),
        read_(from_ns(spec.read_ns)),
        write_(from_ns(spec.write_ns)),
        per_tag_(read_ / spec.reads) {}

  Read read_of(uint32_t bytes) const {
    const uint32_t parts = reads_.of(bytes);
    const Picoseconds asking = to_host.time_for(parts * kRequestBytes);
    const Picoseconds answer = to_nic.time_for(bytes + completions_.of(bytes) * kCompletionBytes);
    return {asking, answer, parts * per_tag_, asking + read_ + answer};
  }
  Write write_of(uint32_t bytes) const {
    return {to_host.time_for(bytes + writes_.of(bytes) * kRequestBytes)};
  }

  /// The NIC reads host memory. Each part needs a tag for a round trip. The tags are a token
  /// bucket: all can be taken at once, and they come back evenly.
  void read(Trip& trip, Traffic traffic, const Read& transfer) {
    // The request passes payload, and is smaller than its answer, so only that has to wait.
    to_host.book(trip.now, Traffic::kPayload, transfer.to_host);
    to_nic.wait_to_carry(trip, traffic, transfer.to_nic);
    trip.wait_until(tags.book(trip.now, transfer.tags) + transfer.tags - read_);
    trip.time += transfer.length;
  }

  /// The NIC sends a write, which lands write_latency() after the trip.
  void write(Trip& trip, Write transfer) { to_host.carry(trip, Traffic::kPayload, transfer.wire); }
  Picoseconds write_latency() const { return write_; }

  /// The processor writes a register of the NIC. Gives how long that takes to arrive.
  Picoseconds ring(Picoseconds now, Write transfer) {
    return to_nic.book(now, Traffic::kControl, transfer.wire) - now + transfer.wire + write_;
  }

  Wire to_host;
  Wire to_nic;
  Server tags;

 private:
  Pieces writes_;
  Pieces completions_;
  Pieces reads_;
  Picoseconds read_;
  Picoseconds write_;
  Picoseconds per_tag_;
};

}  // namespace verbatim::model
