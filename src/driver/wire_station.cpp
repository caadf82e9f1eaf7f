#include "driver/wire_station.h"

#include "driver/driver.h"
#include "link/wire/outbox.h"

namespace verbatim::driver {
namespace {

using link::wire::Reading;

/// Time enough to take a completion, look for another, and post a reply.
constexpr std::chrono::microseconds kReplyTime{3};
/// The polls just after a batch are for its completions, and are spared the system call.
constexpr std::chrono::microseconds kCollectingTime{1};

}  // namespace

void WireStation::admit(QpNumber qp, Transport transport) {
  const fabric::WirePort& wire = driver_.host().wire;
  if (!wire.listens) return;
  const uint32_t block = raw(nic::context_of(qp)) / nic::HostMemory::kBlockContexts;
  const std::lock_guard lock(mutex_);
  if (!socket_) {
    shortcut_ = link::wire::open_socket(wire.at.address);
    const os::Fd spare = link::wire::open_socket(wire.at.address);
    os::Fd given = driver_.broker().ask(fabric::OpenStation{}, spare.get()).passed;
    require(static_cast<bool>(given), "the process has no free descriptor", EMFILE);
    const std::lock_guard no_polls(reading_);
    inbox_.emplace();
    socket_ = std::move(given);
  }
  // Only a datagram's receiver and a capture see a packet's IP header.
  if (transport == Transport::kUd || wire.captures != 0) {
    for (const int one : {socket(), shortcut_.get()})
      link::wire::report_routes(one, wire.at.address);
  }
  if (blocks_.contains(block)) return;
  driver_.broker().ask(fabric::SteerPackets{});
  blocks_.insert(block);
}

void WireStation::expect(const Gid& peer) {
  if (has_peer_.exchange(true)) return;
  try {
    driver_.broker().ask(fabric::OpenShortcut{peer}, shortcut_.get());
  } catch (const Error&) {
    // Its packets take the usual way.
  }
}

fabric::Station& WireStation::station() const {
  return driver_.memory().processes[driver_.self()].station;
}

[[gnu::flatten]] void WireStation::poll(nic::Reader& reader) {
  const std::unique_lock lock(reading_, std::try_to_lock);
  if (!lock || !inbox_ || std::exchange(just_emptied_, false)) return;
  fabric::Station& station = this->station();
  const os::Time start = os::Clock::now();
  station.last_poll.store(start, std::memory_order_relaxed);
  const int slowness = driver_.host().wire.slowness;
  if (start - inbox_->read_at() < slowness * kCollectingTime) return;
  link::wire::Outbox(driver_.nic(), driver_.host_id())
      .add_held(station, start - slowness * kReplyTime);
  // A program that polls seldom must still keep up, since the broker stands by for it.
  const os::Time end_of_turn = start + slowness * fabric::Station::kLongestTurn;
  for (os::Time now = start; now < end_of_turn && !just_emptied_; now = inbox_->read_at()) {
    const Reading reading = read(reader, station.has_shortcut ? shortcut_ : socket_, now);
    // The broker has our packets, and we may have taken its core.
    if (reading == Reading::kAnotherReader) os::sys(SYS_sched_yield);
    if (reading != Reading::kSome) return;
    if (++station.batches == fabric::Station::kBatchesToTell && !station.broker_stands_by()) {
      driver_.broker().tell(fabric::KeepsPolling{});
    }
    just_emptied_ = !inbox_->is_full();
    station.last_poll.store(inbox_->read_at(), std::memory_order_relaxed);
  }
}

void WireStation::drain() {
  using namespace std::chrono_literals;
  nic::Reader* reader = driver_.reader();
  if (reader == nullptr) return;
  const os::Time enough = os::Clock::now() + 2ms;
  os::wait_until(enough + 100ms, [&] {
    const os::Time now = os::Clock::now();
    const std::unique_lock lock(reading_, std::try_to_lock);
    Reading reading = lock ? read(*reader, shortcut_, now) : Reading::kAnotherReader;
    if (reading == Reading::kNothing) reading = read(*reader, socket_, now);
    // Another reader may have lost its core with our packets in hand.
    const os::Time began = reading == Reading::kSome ? now : station().reading.load();
    return reading == Reading::kNothing || began > enough;
  });
}

Reading WireStation::read(nic::Reader& reader, const os::Fd& socket, os::Time now) {
  // A shortcut has its peer's MADs too, and receive offload can join one to a QP's packets.
  const auto pass_on = [&](const MadPacket& mad) { driver_.broker().tell(fabric::StrayMad{mad}); };
  return link::wire::receive({driver_.nic(), reader, *inbox_, driver_.host_id(), pass_on},
                             socket.get(), station(), now);
}

}  // namespace verbatim::driver
