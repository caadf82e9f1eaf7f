#pragma once

#include "ib/mad.h"
#include "link/wire/inbox.h"
#include "nic/nic.h"
#include "os/function_ref.h"

/// Takes what has arrived at a socket to its QPs. The process that the socket is for does so while
/// it polls, and the broker otherwise.
namespace verbatim::link::wire {

struct Reception {
  nic::Nic& nic;
  nic::Reader& reader;
  Inbox& inbox;
  fabric::HostId host;
  os::FunctionRef<void(const MadPacket&)> take_mad;
};

enum class Reading : uint8_t { kNothing, kSome, kAnotherReader };

/// Only for receive(), once the inbox has begun a batch.
void serve_batch(const Reception& reception, int socket);

/// Reads and serves one batch. It is inline since after a system call the processor mispredicts the
/// return from each function that was under way.
inline Reading receive(const Reception& reception, int socket, fabric::Station& station,
                       os::Time now) {
  // A reader that takes this long has been stopped, and another may take its place.
  constexpr std::chrono::milliseconds kLongestReading{50};
  os::Time other = station.reading.load(std::memory_order_relaxed);
  if (now - other < kLongestReading || !station.reading.compare_exchange_strong(other, now)) {
    return Reading::kAnotherReader;
  }
  const bool some = reception.inbox.begin(socket);
  if (some) serve_batch(reception, socket);
  station.reading.compare_exchange_strong(now, {});
  return some ? Reading::kSome : Reading::kNothing;
}

/// Serves a packet that a fault rule has held back.
void receive_late(const Reception& reception, const GlobalHeader& route,
                  std::span<const std::byte> bytes);

/// Carries on with a long Read that a QP is answering. Returns whether nothing is left.
bool answer_more(nic::Pipeline& pipeline, const nic::QpView& qp);

void send_mad(nic::Nic& nic, fabric::HostId host, const MadPacket& packet);

}  // namespace verbatim::link::wire
