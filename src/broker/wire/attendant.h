#pragma once

#include <optional>

#include "broker/event_loop.h"
#include "link/wire/reception.h"

namespace verbatim::broker {

/// Reads one socket for a process that is not polling.
///
/// Waking the broker costs the sender more than a packet does. So while the process keeps polling,
/// the broker stands by and only looks in now and then. That delays a program that polls and then
/// waits in some other way, so a stand-by that ends soon makes the next one harder to earn.
class Attendant {
 public:
  Attendant(EventLoop& loop, const link::wire::Reception& reception, int socket,
            fabric::Station& station);
  Attendant(const Attendant&) = delete;

  void send_held_ack(os::Time if_held_since = os::kNever);
  /// Counts the packets that the process has taken first as needless wake-ups.
  void note_polling();
  /// Serves what is left in a socket that gets no more.
  void finish();
  /// Calls back once a packet comes to another socket of the process's. Watching that would slow
  /// what is sent from it, so during a stand-by it too is only looked at.
  void also_mind(int socket, EventLoop::Callback callback);

 private:
  static constexpr uint32_t kLeastProof = 16;

  int slowness() const { return reception_.nic.memory.subnet[reception_.host].wire.slowness; }
  void attend();
  bool other_is_readable() const;
  bool has_polled_since(os::Time time) const;
  void read();
  void stand_by(os::Time now);
  void plan_look(os::Time now);
  void look_in();

  EventLoop& loop_;
  link::wire::Reception reception_;
  int socket_;
  fabric::Station& station_;
  std::optional<EventLoop::Watch> readable_;
  int other_socket_ = -1;
  EventLoop::Callback on_other_;
  std::optional<EventLoop::Watch> other_readable_;
  EventLoop::Timer next_look_{loop_, [this] { look_in(); }};
  EventLoop::Timer pause_end_{loop_, [this] { attend(); }};
  /// How many wake-ups have found the process polling, less a fine for each other, and how many
  /// must.
  uint32_t needless_ = 0;
  uint32_t proof_ = kLeastProof;
  uint32_t looks_ = 0;
  os::Time look_due_;
};

}  // namespace verbatim::broker
