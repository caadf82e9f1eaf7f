#include <set>

#include "fuzz/fuzz.h"
#include "mad/protocol/transactions.h"
#include "os/error.h"

namespace verbatim::fuzz {
namespace {

using mad::RmppHeader;

enum class Action : uint8_t { kReceive, kSend, kWait, kCount };

/// An input is a list of these. Nothing past a MAD's headers steers the protocol.
struct Step {
  Action action;
  uint8_t peer;
  uint8_t tenths_of_a_second;
  uint8_t retries;
  uint16_t size;
  MadHeader header;
  RmppHeader rmpp;

  MadPacket packet() const {
    MadPacket made{{header}, {.lid = Lid{static_cast<uint16_t>(peer % 4)}, .global = peer >= 128}};
    made.mad.write(rmpp);
    return made;
  }
};

constexpr ClientNumber kNumber{1};

using Request = std::pair<TransactionId, MadClass>;

Request request_of(const MadHeader& header) {
  return {with_client(header.transaction, kNumber), header.mad_class};
}

/// Checks what the protocol does against a plain record of what it was given.
class Subject : mad::Transactions::Listener {
 public:
  explicit Subject(mad::Rmpp rmpp)
      : automatic_(rmpp == mad::Rmpp::kAutomatic),
        transactions_(
            kNumber, rmpp, [this](const MadPacket& packet) { transmitted(packet); }, *this) {}

  void take(const Step& step) {
    const std::chrono::milliseconds time(step.tenths_of_a_second * 100);
    action_ = Action{static_cast<uint8_t>(raw(step.action) % raw(Action::kCount))};
    if (action_ == Action::kReceive) {
      bytes_arrived_ += Mad::kBytes;
      transactions_.receive(step.packet(), now_);
    } else if (action_ == Action::kSend) {
      send(step, {time, step.retries % 4U});
    } else {
      transactions_.expire(now_ += time);
    }
    check(transactions_.deadline() > now_, "no deadline is left in the past");
  }

  void finish() {
    action_ = Action::kWait;
    for (int round = 0; round < 4; ++round) transactions_.expire(now_ += std::chrono::minutes(1));
    check(transactions_.deadline() == os::kNever, "everything ends in time");
    check(awaited_.empty(), "each request that waits is answered or fails");
  }

 private:
  void send(const Step& step, mad::Patience patience) {
    mad::Message message = mad::Message::of(step.packet());
    message.bytes.resize(step.size);
    try {
      transactions_.send(std::move(message), patience, now_);
      if (!automatic_ || step.header.is_response()) return;
      const Request request = request_of(step.header);
      check(!awaited_.contains(request), "a duplicate request is refused");
      if (patience.timeout.count() != 0) awaited_.insert(request);
    } catch (const Error& error) {
      check(error.code() == EINVAL, "a refusal is EINVAL");
    }
  }

  void transmitted(const MadPacket& packet) const {
    if (action_ != Action::kReceive) return;
    check(automatic_ && mad::is_rmpp(packet.mad), "only RMPP answers by itself");
    check(mad::rmpp_fault(mad::rmpp_header(packet.mad)) == mad::RmppStatus::kNormal,
          "its answers are well formed");
  }

  void received(mad::Message message) override {
    check(message.bytes.size() >= mad::kRmppHeadersBytes, "a message has its headers");
    check((bytes_delivered_ += message.bytes.size()) <= bytes_arrived_, "no data is invented");
    const MadHeader header = message.head().header;
    if (header.is_response()) awaited_.erase(request_of(header));
  }

  void failed(const mad::Failure& failure) override {
    if (!automatic_ || failure.header.is_response() || failure.patience.timeout.count() == 0)
      return;
    check(awaited_.erase(request_of(failure.header)) == 1, "only an outstanding request fails");
  }

  bool automatic_;
  mad::Transactions transactions_;
  os::Time now_{};
  Action action_{};
  size_t bytes_arrived_ = 0;
  size_t bytes_delivered_ = 0;
  std::set<Request> awaited_;
};

std::string step(Action action, uint8_t method, const RmppHeader& rmpp) {
  const MadHeader header{
      kMadBaseVersion,         MadClass::kAdministration, 2, MadMethod{method}, 0, 0,
      with_client({}, kNumber)};
  return bytes_of(Step{action, 1, 10, 1, 600, header, rmpp});
}

std::string three_segments(uint8_t method) {
  return step(Action::kReceive, method, {.time_and_flags = 3, .segment = 1}) +
         step(Action::kReceive, method,
              {.time_and_flags = 5, .segment = 3, .length_or_window = 99}) +
         step(Action::kReceive, method, {.segment = 2});
}

std::string acknowledged_send(uint8_t method) {
  const uint8_t back = method ^ kResponseBit;
  return step(Action::kSend, method, {}) + step(Action::kReceive, back, mad::rmpp_ack(1, 2)) +
         step(Action::kWait, 0, {}) + step(Action::kReceive, back, mad::rmpp_ack(2, 9)) +
         step(Action::kReceive, back, mad::rmpp_ack(3, 9));
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string abort =
      step(Action::kReceive, 0x94, rmpp_ending(mad::RmppStatus::kUnspecified));
  return {acknowledged_send(0x14) + three_segments(0x94),
          three_segments(0x14) + step(Action::kReceive, 0x14, mad::rmpp_ack(0, 2)) +
              acknowledged_send(0x94),
          step(Action::kSend, 0x14, {}) + three_segments(0x14) + abort};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  for (const mad::Rmpp rmpp : {mad::Rmpp::kAutomatic, mad::Rmpp::kByClient}) {
    Subject subject(rmpp);
    for (size_t at = 0; at < size; at += sizeof(Step)) {
      subject.take(value_from<Step>(data + at, size - at));
    }
    subject.finish();
  }
  return 0;
}

}  // namespace verbatim::fuzz
