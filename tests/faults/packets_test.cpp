// One packet at a time, with the test's own socket as the other machine.

#include <netinet/in.h>

#include "faults/wire.h"
#include "ib/icrc.h"
#include "ib/packet.h"
#include "os/fd.h"

namespace verbatim::test {
namespace {

using Wire = std::vector<std::byte>;

/// A machine that sends whatever it likes.
class Stranger {
 public:
  Stranger(const Gid& own, const Gid& adapter) : own_(own), adapter_(adapter) {
    const sockaddr_in address = socket_address(own);
    must(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address));
  }

  PortAddress address() const { return {0, own_.to_verbs()}; }

  Wire encode(const Packet& packet, const Bytes& payload = {}) const {
    Wire bytes(packet.total_bytes(payload.size()));
    std::ranges::copy(std::as_bytes(std::span(payload)),
                      packet.write(bytes.data(), payload.size()));
    write_icrc({own_, adapter_}, bytes);
    return bytes;
  }
  void send(const Wire& bytes) const {
    const sockaddr_in to = socket_address(adapter_);
    if (sendto(socket_.get(), bytes.data(), bytes.size(), 0, reinterpret_cast<const sockaddr*>(&to),
               sizeof to) < 0) {
      must(-1);
    }
  }
  void send(const Packet& packet, const Bytes& payload = {}) const {
    send(encode(packet, payload));
  }

  /// Gives nothing if its ICRC is wrong. The payload lasts until the next call.
  std::optional<ParsedPacket> receive() {
    if (!is_readable(socket_.get(), kPatience)) must(ETIMEDOUT);
    const auto bytes = std::span(last_).first(recv(socket_.get(), last_.data(), last_.size(), 0));
    const std::optional<uint16_t> id = solve_icrc({adapter_, own_}, bytes);
    return id && *id < 64 ? ParsedPacket::parse(bytes) : std::nullopt;
  }
  bool hears_nothing() const { return stays_quiet(socket_.get()); }

 private:
  static sockaddr_in socket_address(const Gid& ip) {
    return {AF_INET, htobe16(kRocePort), {htobe32(ip.ipv4())}};
  }

  Gid own_;
  Gid adapter_;
  os::Fd socket_{socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  std::array<std::byte, kMaxPacketBytes> last_{};
};

/// A QP that is connected to a stranger, and has receives.
class StrangerTest : public WireTest {
 protected:
  static constexpr uint32_t kStrangerQp = 77;

  explicit StrangerTest(ibv_qp_type type, Transport kind)
      : end(device, {.type = type}), transport(kind) {
    ibv_qp_attr attributes = attributes_for(device, {stranger.address(), kStrangerQp});
    attributes.timeout = 0;
    bring_up(end.qp, attributes);
    first_psn = Psn{attributes.rq_psn};
    for (int slot = 0; slot < 8; ++slot) post_receive(end.qp, end.memory.sge(kPage, kPage));
  }

  Packet request(Opcode opcode, uint32_t index = 0, uint32_t length = 0) const {
    return {.transport = transport,
            .opcode = opcode,
            .pkey = kDefaultPKey,
            .destination = QpNumber{end.qp->qp_num},
            .psn = first_psn + index,
            .qkey = QKey{kQKey},
            .address = RemoteAddress{end.memory.address()},
            .rkey = RKey{end.memory.mr->rkey},
            .length = length};
  }

  /// Whether the packet is counted once under that name, and leaves no other trace.
  testing::AssertionResult is_dropped_as(const std::string& counter, const Wire& bytes) const {
    const Growth growth(counter);
    stranger.send(bytes);
    if (testing::AssertionResult counted = growth.reaches(1); !counted) return counted;
    if (!is_untouched(end.memory) || poll_one(end.receive_cq) || state_of(end.qp) != IBV_QPS_RTS) {
      return testing::AssertionFailure() << "it had an effect";
    }
    return testing::AssertionSuccess();
  }

  Stranger stranger{address_after(device, 3), own_address(device)};
  Endpoint end;
  Transport transport;
  Psn first_psn{};
};

class WireRc : public StrangerTest {
 protected:
  WireRc() : StrangerTest(IBV_QPT_RC, Transport::kRc) {}

  template <class Change>
  Wire write_with(Change change, uint32_t bytes = 8) const {
    Packet packet = request(Opcode::kWrite, 0, bytes);
    change(packet);
    return stranger.encode(packet, pattern(bytes));
  }
  Packet response(Packet::Kind kind, uint32_t index) const {
    Packet packet = request({}, index);
    packet.kind = kind;
    return packet;
  }
};

TEST_F(WireRc, MalformedPacketsAreDroppedAndCounted) {
  const Wire good = write_with([](Packet&) {});
  for (const size_t size : {0, 3, 12, 24, 39}) {
    EXPECT_TRUE(is_dropped_as("rx_malformed", {good.data(), good.data() + size})) << size;
  }
  const auto with_byte = [&](size_t place, std::byte value) {
    Wire bytes = good;
    bytes[place] = value;
    return bytes;
  };
  EXPECT_TRUE(is_dropped_as("rx_malformed", with_byte(0, std::byte{0x15}))) << "opcode";
  EXPECT_TRUE(is_dropped_as("rx_malformed", with_byte(1, std::byte{0x41}))) << "version";
  EXPECT_TRUE(is_dropped_as("rx_malformed", Wire(9000)));
  EXPECT_TRUE(is_dropped_as("rx_icrc_encapsulated", with_byte(30, ~good[30])));
  EXPECT_TRUE(is_dropped_as("rx_malformed", write_with([](Packet& p) { p.length = 7; })));
  EXPECT_TRUE(is_dropped_as("rx_malformed", write_with([](Packet& p) { p.first = false; })));
  EXPECT_TRUE(is_dropped_as("rx_malformed", write_with([](Packet& p) { p.last = false; })));
  EXPECT_TRUE(is_dropped_as("rx_malformed", write_with([](Packet&) {}, 2048))) << "over the MTU";

  stranger.send(good);
  EXPECT_TRUE(eventually([&] { return end.memory.read(0, 8) == pattern(8); }));
}

TEST_F(WireRc, MisaddressedPacketsAreDroppedAndCounted) {
  const Endpoint unconnected(device);
  for (const uint32_t number : {0U, 2U, end.qp->qp_num ^ 0x80'0000, end.qp->qp_num ^ 0x10'0000,
                                unconnected.qp->qp_num, kLow24Bits}) {
    const auto change = [&](Packet& p) { p.destination = QpNumber{number}; };
    EXPECT_TRUE(is_dropped_as("rx_misaddressed", write_with(change))) << number;
  }
  for (const Transport other : {Transport::kUc, Transport::kXrcSend}) {
    EXPECT_TRUE(
        is_dropped_as("rx_misaddressed", write_with([&](Packet& p) { p.transport = other; })));
  }
  EXPECT_TRUE(
      is_dropped_as("rx_misaddressed", write_with([](Packet& p) { p.pkey = PKey{0x8005}; })));

  const Stranger other(address_after(device, 2), own_address(device));
  const Growth growth("rx_misaddressed");
  other.send(request(Opcode::kWrite, 0, 8), pattern(8));
  EXPECT_TRUE(growth.reaches(1));
  EXPECT_TRUE(is_untouched(end.memory));
  EXPECT_TRUE(stranger.hears_nothing() && other.hears_nothing());
}

TEST_F(WireRc, StalePacketsAreDroppedAndCounted) {
  constexpr uint32_t kBefore = kLow24Bits - 4;
  EXPECT_TRUE(is_dropped_as("rx_stale", stranger.encode(response(Packet::kAcknowledgement, 0))));
  EXPECT_TRUE(is_dropped_as("rx_stale", stranger.encode(response(Packet::kReadResponse, 0), {1})));
  EXPECT_TRUE(is_dropped_as("rx_stale", stranger.encode(request(Opcode::kRead, kBefore, 8))));
  Packet add = request(Opcode::kFetchAdd, kBefore);
  add.operand = 1;
  EXPECT_TRUE(is_dropped_as("rx_stale", stranger.encode(add)));
  EXPECT_TRUE(stranger.hears_nothing());

  EXPECT_TRUE(
      is_dropped_as("duplicate_request", write_with([&](Packet& p) { p.psn = p.psn + kBefore; })));
  EXPECT_EQ(stranger.receive().value().psn, first_psn + kLow24Bits);
  for (const uint32_t ahead : {1, 2}) {
    EXPECT_TRUE(
        is_dropped_as("out_of_sequence", write_with([&](Packet& p) { p.psn = p.psn + ahead; })));
  }
  const ParsedPacket nak = stranger.receive().value();
  EXPECT_TRUE(nak.psn == first_psn && nak.syndrome.kind == Syndrome::kNak);
  EXPECT_TRUE(stranger.hears_nothing());
}

TEST_F(WireRc, WhatHasArrivedCountsBeforeAChangeToTheErrorState) {
  constexpr uint32_t kRounds = 200;
  ibv_qp_attr attributes = attributes_for(device, {stranger.address(), kStrangerQp});
  for (uint32_t round = 0; round < kRounds; ++round) {
    Work::write(end.memory.sge(0, 8), {}).id(round).post(end.qp);
    stranger.send(response(Packet::kAcknowledgement, stranger.receive().value().psn - first_psn));
    must(try_move(end.qp, IBV_QPS_ERR));
    ASSERT_TRUE(completes(end.send_cq, round));
    must(try_move(end.qp, IBV_QPS_RESET));
    bring_up(end.qp, attributes);
  }
}

TEST_F(WireRc, AResponseThatDoesNotSuitItsRequestIsDropped) {
  Work::read(end.memory.sge(0, 8), {}).id(1).post(end.qp);
  Packet reserved = response(Packet::kAcknowledgement, 0);
  reserved.syndrome.kind = Syndrome::kReserved;
  const Packet answer = response(Packet::kReadResponse, 0);
  EXPECT_TRUE(is_dropped_as("rx_malformed", stranger.encode(reserved)));
  EXPECT_TRUE(is_dropped_as("rx_malformed", stranger.encode(answer, pattern(12))));
  EXPECT_TRUE(is_dropped_as("rx_malformed", stranger.encode(response(Packet::kAtomicResponse, 0))));
  stranger.send(answer, pattern(8));
  EXPECT_TRUE(completes(end.send_cq, 1));
  EXPECT_EQ(end.memory.read(0, 8), pattern(8));
}

TEST_F(WireRc, StatusShowsTheDropsAndWhereThePeerIs) {
  ASSERT_TRUE(is_dropped_as("rx_malformed", Wire(1)));
  Work::write(end.memory.sge(0, 5), {}).id(1).post(end.qp);
  stranger.send(response(Packet::kAcknowledgement, 0));
  ASSERT_TRUE(completes(end.send_cq, 1));
  const std::string count = std::to_string(hw_counter("rx_malformed"));
  const std::string peer = to_string(Gid::from(stranger.address().gid));
  const std::string status = "status --interval 0.1 --fabric " + fabric_name();
  const std::string text = output_of(status);
  EXPECT_NE(text.find(count + "  packets dropped as malformed"), text.npos) << text;
  EXPECT_NE(text.find("0x00004d at " + peer), text.npos) << text;
  const std::string json = output_of(status + " --format json");
  EXPECT_NE(json.find("\"rx_malformed\":" + count + ","), json.npos) << json;
  EXPECT_NE(json.find("\"number\":77,\"address\":\"" + peer + "\"},\"messages\":1,\"bytes\":5,"),
            json.npos)
      << json;
}

class WireUc : public StrangerTest {
 protected:
  WireUc() : StrangerTest(IBV_QPT_UC, Transport::kUc) {}
};

TEST_F(WireUc, AWriteWithAWrongKeyIsDroppedAndCounted) {
  for (const uint32_t flipped : {1U, 0x5a5a'5a00U}) {
    Packet packet = request(Opcode::kWrite, 0, 8);
    packet.rkey = RKey{raw(packet.rkey) ^ flipped};
    EXPECT_TRUE(is_dropped_as("rx_misaddressed", stranger.encode(packet, pattern(8))));
  }
}

TEST_F(WireUc, ALostPacketLosesItsMessageAlone) {
  add_rule("drop-packet direction=in nth=2");
  for (uint32_t index = 0; index < 6; ++index) {
    Packet packet = request(Opcode::kSend, index);
    packet.first = index % 3 == 0;
    packet.last = index % 3 == 2;
    stranger.send(packet, pattern(packet.last ? index : 1024));
  }
  EXPECT_EQ(await_success(end.receive_cq).byte_len, 2048U + 5);
  EXPECT_TRUE(stays_empty(end.receive_cq));
}

using Lengths = std::vector<size_t>;

/// Datagrams of 1, 2 and 3 bytes, which leave or arrive.
class WirePacketRule : public StrangerTest, public testing::WithParamInterface<const char*> {
 protected:
  static constexpr size_t kCorrupt = 0;

  WirePacketRule() : StrangerTest(IBV_QPT_UD, Transport::kUd) {}

  static bool leaves() { return std::string(GetParam()) == "out"; }
  static void add(const std::string& rule) { add_rule(rule + " direction=" + GetParam()); }

  /// The first `count` that come through, which must be all.
  Lengths pass(size_t count) {
    for (const uint32_t length : {1, 2, 3}) {
      if (leaves()) {
        EXPECT_EQ(end.run(Work::send(end.memory.sge(0, length)).to(ah, kStrangerQp)),
                  IBV_WC_SUCCESS);
      } else {
        stranger.send(request(Opcode::kSend), pattern(length));
      }
    }
    Lengths lengths;
    while (lengths.size() < count) {
      if (!leaves()) {
        lengths.push_back(await_success(end.receive_cq).byte_len - kGrhBytes);
      } else {
        const std::optional<ParsedPacket> packet = stranger.receive();
        lengths.push_back(packet ? packet->payload.size() : kCorrupt);
      }
    }
    EXPECT_TRUE(stranger.hears_nothing() && stays_empty(end.receive_cq));
    return lengths;
  }

  Owned<ibv_ah> ah = device.create_ah(stranger.address());
};
INSTANTIATE_TEST_SUITE_P(, WirePacketRule, testing::Values("out", "in"),
                         [](const auto& info) { return info.param; });

TEST_P(WirePacketRule, Drops) {
  add("drop-packet nth=2");
  EXPECT_EQ(pass(2), (Lengths{1, 3}));
}

TEST_P(WirePacketRule, Corrupts) {
  const Growth bad("rx_icrc_encapsulated");
  add("corrupt-packet nth=2");
  EXPECT_EQ(pass(leaves() ? 3 : 2), leaves() ? (Lengths{1, kCorrupt, 3}) : (Lengths{1, 3}));
  EXPECT_EQ(bad(), leaves() ? 0U : 1U);
}

TEST_P(WirePacketRule, Duplicates) {
  add("duplicate-packet nth=3");
  EXPECT_EQ(pass(4), (Lengths{1, 2, 3, 3}));
}

TEST_P(WirePacketRule, ADelayKeepsTheOrder) {
  add("delay-packet by=50ms nth=1");
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(pass(3), (Lengths{1, 2, 3}));
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(50));
}

TEST_P(WirePacketRule, ReorderingLetsOthersPass) {
  add("reorder-packet by=3600s nth=1");
  EXPECT_EQ(pass(2), (Lengths{2, 3}));
}

TEST_P(WirePacketRule, SparesWhatItDoesNotSelect) {
  for (const char* keys :
       {"host=elsewhere", "transport=rc,uc", "op=send-imm,write", "type=mad,ack"}) {
    add(std::string("drop-packet ") + keys);
  }
  add_rule(std::string("drop-packet direction=") + (leaves() ? "in" : "out"));
  add("drop-packet type=request op=send transport=ud nth=3");
  EXPECT_EQ(pass(2), (Lengths{1, 2}));
}

TEST_P(WirePacketRule, RulesOnRequestsActToo) {
  add_rule(leaves() ? "drop nth=2" : "drop op=recv nth=2");
  if (!leaves()) add_rule("delay op=recv by=20ms nth=1");
  const auto start = std::chrono::steady_clock::now();
  EXPECT_EQ(pass(2), (Lengths{1, 3}));
  EXPECT_TRUE(leaves() ||
              std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(20));
}

TEST_F(WireRc, AReceiveCanSetOffAnOutage) {
  add_rule("port-down op=recv nth=2");
  for (const uint32_t index : {0, 1}) {
    stranger.send(request(Opcode::kSend, index), pattern(8));
    if (index == 0) await_success(end.receive_cq);
  }
  EXPECT_EQ(await_event(context).event_type, IBV_EVENT_PORT_ERR);
  EXPECT_TRUE(stays_empty(end.receive_cq));
  remove_rules();
  EXPECT_EQ(await_event(context).event_type, IBV_EVENT_PORT_ACTIVE);
  stranger.send(request(Opcode::kSend, 1), pattern(5));
  EXPECT_EQ(await_success(end.receive_cq).byte_len, 5U);
}

}  // namespace
}  // namespace verbatim::test
