#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <random>

#include "mad/protocol/transactions.h"
#include "os/error.h"

/// MAD clients on a simulated subnet, with a simulated clock.
namespace verbatim::mad::test {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

inline constexpr MadMethod kGetMulti{0x14};
inline constexpr MadMethod kGetMultiResponse{0x94};
/// Every station has this number, as clients on different hosts may.
inline constexpr ClientNumber kNumber{7};
inline constexpr size_t kHeaders = 56;
inline constexpr size_t kSegmentData = 200;

constexpr TransactionId tid(uint32_t low) { return with_client(TransactionId{low}, kNumber); }

/// A single packet of the SA's class.
inline MadPacket packet(MadMethod method, TransactionId id, Lid peer) {
  return {{{1, MadClass::kAdministration, 2, method, 0, 0, id}}, {peer, kGeneralQp}};
}

inline MadPacket packet(MadMethod method, TransactionId id, Lid peer, const RmppHeader& header) {
  MadPacket made = packet(method, id, peer);
  made.mad.write(header);
  return made;
}

inline RmppHeader segment(uint32_t number, uint8_t flags = 0, uint32_t length = 0) {
  return {.time_and_flags = static_cast<uint8_t>(RmppHeader::kActive | flags),
          .segment = number,
          .length_or_window = length};
}

/// The data of every long message, different for each size and method.
inline std::vector<std::byte> data_for(MadMethod method, size_t size) {
  std::vector<std::byte> data(size);
  uint32_t state = size + raw(method);
  for (std::byte& byte : data) byte = std::byte((state = state * 69069 + 1) >> 24);
  return data;
}

inline Message long_message(MadMethod method, TransactionId id, Lid peer, size_t size) {
  Message message = Message::of(packet(method, id, peer, RmppHeader{}));
  message.bytes.resize(kHeaders);
  const std::vector<std::byte> data = data_for(method, size);
  message.bytes.insert(message.bytes.end(), data.begin(), data.end());
  return message;
}

inline bool has_data(const Message& message, size_t size) {
  const std::vector<std::byte> data = data_for(message.head().header.method, size);
  return message.bytes.size() == kHeaders + size &&
         (size == 0 || std::memcmp(&message.bytes[kHeaders], data.data(), size) == 0);
}

/// One client, and a record of all that it has sent and been told.
struct Station : Transactions::Listener {
  explicit Station(Rmpp rmpp = Rmpp::kAutomatic)
      : transactions(
            kNumber, rmpp, [this](const MadPacket& sent) { outbox.push_back(sent); }, *this) {}

  void received(Message message) override {
    if (serve && !message.head().header.is_response()) serve(message);
    inbox.push_back(std::move(message));
  }
  void failed(const Failure& failure) override { failures.push_back(failure); }

  /// Returns zero or the error's code.
  int send(Message message, Patience patience = {}) {
    try {
      transactions.send(std::move(message), patience, now);
      return 0;
    } catch (const Error& error) {
      return error.code();
    }
  }
  int send(const MadPacket& single, Patience patience = {}) {
    return send(Message::of(single), patience);
  }
  void receive(const MadPacket& arrived) { transactions.receive(arrived, now); }
  void wait(os::Duration time) { transactions.expire(now += time); }
  std::vector<MadPacket> sent() { return std::exchange(outbox, {}); }
  bool idle() const { return transactions.deadline() == os::kNever; }

  Transactions transactions;
  os::Time now{};
  std::function<void(const Message&)> serve;
  std::vector<MadPacket> outbox;
  std::vector<Message> inbox;
  std::vector<Failure> failures;
};

/// Two stations, and a link that may misbehave.
class Network {
 public:
  static constexpr Lid kA{1};
  static constexpr Lid kB{2};

  /// Chances in a hundred, for each packet.
  struct Faults {
    unsigned loss = 0;
    unsigned duplication = 0;
    unsigned reordering = 0;
  };

  Network(Faults faults, unsigned seed) : faults_(faults), random_(seed) {}

  /// Carries packets until none is left, while no time passes.
  void settle() {
    for (collect(); !flying_.empty(); collect()) {
      if (happens(faults_.reordering)) std::swap(flying_[0], flying_[random_() % flying_.size()]);
      const MadPacket next = flying_.front();
      flying_.pop_front();
      if (happens(faults_.duplication)) flying_.push_back(next);
      if (holds && holds(next)) {
        held_.push_back(next);
      } else if (!happens(faults_.loss)) {
        (next.peer.lid == kA ? b : a).receive(next);
      }
    }
  }

  /// Goes on until neither station has anything to wait for.
  void run() {
    holds = nullptr;
    flying_.insert(flying_.end(), held_.begin(), held_.end());
    held_.clear();
    for (settle(); !a.idle() || !b.idle(); settle()) {
      const os::Time next = std::min(a.transactions.deadline(), b.transactions.deadline());
      for (Station* station : {&a, &b}) station->wait(next - station->now);
    }
  }

  Station a;
  Station b;
  /// Which packets wait for run(). It sees them as they would arrive.
  std::function<bool(const MadPacket&)> holds;
  size_t packets = 0;

 private:
  bool happens(unsigned percent) { return random_() % 100 < percent; }
  void collect() {
    for (Station* station : {&a, &b}) {
      for (MadPacket& sent : station->sent()) {
        sent.peer.lid = station == &a ? kA : kB;
        flying_.push_back(sent);
        ++packets;
      }
    }
  }

  Faults faults_;
  std::minstd_rand random_;
  std::deque<MadPacket> flying_;
  std::vector<MadPacket> held_;
};

inline constexpr Lid kA = Network::kA;
inline constexpr Lid kB = Network::kB;

}  // namespace verbatim::mad::test
