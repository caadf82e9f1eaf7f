#include "broker/wire/attendant.h"

#include <poll.h>
#include <sys/epoll.h>

#include "link/wire/outbox.h"
#include "os/waiting.h"

namespace verbatim::broker {
namespace {

using namespace std::chrono_literals;
using link::wire::Reading;

constexpr os::Duration kLongestPoll = 2ms;
constexpr os::Duration kPause = 30us;
/// A process that has polled this lately is taken to be polling.
constexpr os::Duration kPollingGap = 500us;
constexpr os::Duration kLongestHold = 100us;
/// A stand-by is worth the delay at its end if it lasts this long, or saves this many wake-ups.
constexpr uint32_t kWorthwhileLooks = 8;
constexpr uint32_t kWorthwhileBatches = 128;
constexpr uint32_t kMostProof = 1U << 14;
/// After a batch this large the next is awaited for a moment, which spares its sender the waking.
constexpr size_t kStreamPackets = 8;
constexpr os::Duration kStreamGap = 30us;

}  // namespace

Attendant::Attendant(EventLoop& loop, const link::wire::Reception& reception, int socket,
                     fabric::Station& station)
    : loop_(loop), reception_(reception), socket_(socket), station_(station) {
  attend();
}

void Attendant::send_held_ack(os::Time if_held_since) {
  link::wire::Outbox(reception_.nic, reception_.host).add_held(station_, if_held_since);
}

void Attendant::also_mind(int socket, EventLoop::Callback callback) {
  other_socket_ = socket;
  on_other_ = std::move(callback);
  attend();
}

void Attendant::attend() {
  readable_.emplace(loop_, socket_, EPOLLIN, [this] { read(); });
  if (on_other_) other_readable_.emplace(loop_, other_socket_, EPOLLIN, on_other_);
}

bool Attendant::other_is_readable() const {
  pollfd other{other_socket_, POLLIN, 0};
  return on_other_ && os::sys(SYS_poll, &other, 1, 0) > 0;
}

/// One poll may take long, if it sends a whole window.
bool Attendant::has_polled_since(os::Time time) const {
  return station_.last_poll.load() > time ||
         station_.reading.load() > time - slowness() * kLongestPoll;
}

void Attendant::read() {
  os::Time now = os::Clock::now();
  needless_ = has_polled_since(now - slowness() * kPollingGap)
                  ? needless_ + 1
                  : needless_ - std::min(needless_, kLeastProof);
  if (needless_ >= proof_) return stand_by(now);
  const os::Time end_of_turn = now + slowness() * fabric::Station::kLongestTurn;
  for (os::Time linger{}; now < end_of_turn; now = os::Clock::now()) {
    const Reading reading = link::wire::receive(reception_, socket_, station_, now);
    if (reading == Reading::kAnotherReader) {
      // We may have taken its core. The pause doubles, so that it outlasts our falling asleep.
      const os::Time began = station_.reading;
      pause_end_.set_after(std::clamp(began == os::Time{} ? 0ns : now - began, slowness() * kPause,
                                      slowness() * kLongestPoll));
      return readable_.reset();
    }
    if (reading == Reading::kNothing && now >= linger) return;
    if (reading == Reading::kSome && reception_.inbox.requests().size() >= kStreamPackets) {
      linger = os::Clock::now() + slowness() * kStreamGap;
    }
  }
}

void Attendant::note_polling() {
  if (station_.broker_stands_by()) return;
  needless_ += station_.batches.exchange(0);
  if (needless_ >= proof_) stand_by(os::Clock::now());
}

void Attendant::finish() {
  os::wait_until(os::Clock::now() + slowness() * kLongestPoll, [this] {
    return receive(reception_, socket_, station_, os::Clock::now()) == Reading::kNothing;
  });
}

void Attendant::stand_by(os::Time now) {
  station_.standing_by = now;
  station_.batches = 0;
  looks_ = 0;
  plan_look(now);
  pause_end_.set(os::kNever);
  readable_.reset();
  other_readable_.reset();
}

void Attendant::plan_look(os::Time now) {
  next_look_.set(look_due_ = now + station_.look_interval(now, slowness()));
}

void Attendant::look_in() {
  const os::Time now = os::Clock::now();
  // From then on we may have had its core.
  if (has_polled_since(look_due_ - slowness() * kPollingGap) && !other_is_readable()) {
    ++looks_;
    send_held_ack(now - slowness() * kLongestHold);
    return plan_look(now);
  }
  station_.standing_by = os::Time{};
  const bool paid =
      station_.batches.exchange(0) >= kWorthwhileBatches || looks_ >= kWorthwhileLooks;
  proof_ = paid ? kLeastProof : std::min(4 * proof_, kMostProof);
  needless_ = 0;
  send_held_ack();
  attend();
}

}  // namespace verbatim::broker
