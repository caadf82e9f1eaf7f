#include <set>

#include "unit/mad_network.h"

namespace verbatim::mad::test {

constexpr uint8_t kFirst = RmppHeader::kFirst;
constexpr uint8_t kLast = RmppHeader::kLast;

/// What a station has sent since it was last asked, with runs of data segments joined.
/// Packets that have the response bit are marked with a quote.
std::string trace(Station& station) {
  std::string text;
  const std::vector<MadPacket> sent = station.sent();
  for (size_t i = 0; i < sent.size(); ++i) {
    const auto is_data = [&](size_t at) {
      return at < sent.size() && rmpp_header(sent[at].mad).type == RmppType::kData;
    };
    const RmppHeader header = rmpp_header(sent[i].mad);
    text += i == 0 ? "" : " ";
    if (is_data(i)) {
      const size_t start = i;
      while (is_data(i + 1) &&
             rmpp_header(sent[i + 1].mad).segment == header.segment + i + 1 - start)
        ++i;
      text += std::to_string(header.segment);
      if (i > start) text += "-" + std::to_string(header.segment + i - start);
    } else if (header.type == RmppType::kAck) {
      text +=
          "ack" + std::to_string(header.segment) + "/" + std::to_string(header.length_or_window);
    } else {
      text += header.type == RmppType::kStop ? "stop" : "abort";
      text += std::to_string(raw(header.status));
    }
    if (sent[i].mad.header.is_response()) text += "'";
  }
  return text;
}

MadPacket as_requester(const RmppHeader& header) { return packet(kGetMulti, tid(1), kB, header); }
MadPacket as_responder(const RmppHeader& header) {
  return packet(kGetMultiResponse, tid(1), kB, header);
}
Message request_of(size_t segments) {
  return long_message(kGetMulti, tid(1), kB, segments * kSegmentData);
}

TEST(RmppSending, SegmentsCarryTheSpecificationsFlagsAndLengths) {
  Station a;
  Message message = long_message(kGetMulti, tid(1), kB, 410);
  message.bytes[55] = std::byte{0x5a};
  a.send(message);
  a.receive(as_responder(rmpp_ack(1, 65)));
  using Bytes = std::array<uint8_t, 12>;
  const std::array<Bytes, 3> expected{{{1, 1, 3, 0, 0, 0, 0, 1, 0, 0, 470 / 256, 470 % 256},
                                       {1, 1, 1, 0, 0, 0, 0, 2, 0, 0, 0, 0},
                                       {1, 1, 5, 0, 0, 0, 0, 3, 0, 0, 0, 30}}};
  ASSERT_EQ(a.outbox.size(), 3U);
  for (size_t i = 0; i < 3; ++i) {
    EXPECT_EQ(a.outbox[i].mad.read<Bytes>(), expected[i]);
    EXPECT_EQ(a.outbox[i].mad.read<uint8_t>(55 - 24), 0x5a);
    EXPECT_EQ(a.outbox[i].mad.read<std::byte>(56 - 24), message.bytes[56 + 200 * i]);
  }
  EXPECT_EQ((a.outbox[2].mad.read<std::array<uint8_t, 190>>(66 - 24)),
            (std::array<uint8_t, 190>{}));
}

/// OpenSM sets nothing else.
TEST(RmppSending, OnlyTheActiveFlagIsTheClients) {
  for (const std::byte rest : {std::byte{0}, std::byte{0xff}}) {
    Station a;
    Message message = request_of(2);
    std::fill_n(&message.bytes[24], 12, rest);
    message.bytes[26] |= std::byte{1};
    ASSERT_EQ(a.send(message), 0);
    using Bytes = std::array<uint8_t, 12>;
    EXPECT_EQ(a.outbox.at(0).mad.read<Bytes>(), (Bytes{1, 1, 3, 0, 0, 0, 0, 1, 0, 0, 1, 184}));
  }
}

TEST(RmppSending, KeepsToTheWindowAndResumesAfterTheLastAck) {
  Station a;
  a.send(request_of(10), {0s, 1});
  EXPECT_EQ(trace(a), "1");
  a.wait(2s);
  EXPECT_EQ(trace(a), "1");
  a.receive(as_responder(rmpp_ack(1, 5)));
  EXPECT_EQ(trace(a), "2-5");
  a.receive(as_responder(rmpp_ack(3, 5)));
  a.receive(as_responder(rmpp_ack(2, 9)));
  a.wait(1999ms);
  EXPECT_EQ(trace(a), "");
  a.wait(1ms);
  EXPECT_EQ(trace(a), "4-5") << "progress refills the retries";
  a.receive(as_responder(rmpp_ack(3, 50)));
  EXPECT_EQ(trace(a), "6-10");
  a.receive(as_responder(rmpp_ack(10, 50)));
  EXPECT_EQ(trace(a), "");
  EXPECT_TRUE(a.idle() && a.failures.empty());
}

TEST(RmppSending, GivesUpAloud) {
  Station a;
  a.send(request_of(3), {60s, 0});
  a.wait(2s);
  EXPECT_EQ(trace(a), "1 abort126");
  ASSERT_EQ(a.failures.size(), 1U);
  EXPECT_EQ(a.failures[0].cause, Failure::Cause::kTimeout);
}

TEST(RmppSending, EndsOnAWrongControlPacket) {
  const std::vector<std::pair<RmppHeader, std::string>> cases{
      {rmpp_ack(1, 0), "abort122"},
      {rmpp_ack(2, 9), "abort123"},
      {{.type = RmppType::kAck, .status = RmppStatus{3}}, "abort124"},
      {{.type = RmppType::kStop}, "abort124"},
      {{.type = RmppType::kAbort, .status = RmppStatus{128}}, "abort124"},
      {{.type = RmppType{5}}, "abort121"},
      {{.version = 2, .type = RmppType::kAck}, "abort125"}};
  for (const auto& [header, answer] : cases) {
    Station a;
    a.send(request_of(3), {1s, 5});
    a.receive(as_responder(header));
    EXPECT_EQ(trace(a), "1 " + answer);
    ASSERT_EQ(a.failures.size(), 1U);
    EXPECT_EQ(a.failures[0].cause, Failure::Cause::kAbort);
    EXPECT_TRUE(a.idle());
  }
}

TEST(RmppSending, OnlyItsDestinationControlsAResponse) {
  Station a;
  a.send(long_message(kGetMultiResponse, tid(1), kB, 1000));
  a.receive(packet(kGetMulti, tid(1), Lid{9}, rmpp_ack(1, 9)));
  a.receive(packet(kGetMulti, tid(1), Lid{9}, rmpp_ending(RmppStatus::kUnspecified)));
  a.receive(as_responder(rmpp_ack(1, 9)));
  EXPECT_EQ(trace(a), "1'");
  a.receive(as_requester(rmpp_ack(1, 9)));
  EXPECT_EQ(trace(a), "2-5'");
}

TEST(RmppSending, AnAcknowledgedRequestTurnsRoundAndIsNotSentAgain) {
  Station a;
  a.send(request_of(1), {5s, 3});
  a.receive(as_responder(rmpp_ack(1, 1)));
  a.receive(as_responder(rmpp_ack(1, 1)));
  EXPECT_EQ(trace(a), "1 ack0/1 ack0/1");
  a.wait(4999ms);
  EXPECT_TRUE(a.failures.empty());
  a.wait(1ms);
  EXPECT_EQ(trace(a), "");
  EXPECT_EQ(a.failures.size(), 1U);
}

TEST(RmppSending, TheRequesterChoosesTheResponsesFirstWindow) {
  Station a;
  a.receive(as_requester(segment(1, kFirst | kLast, 220)));
  a.receive(as_requester(rmpp_ack(0, 4)));
  a.send(long_message(kGetMultiResponse, tid(1), kB, 2000));
  EXPECT_EQ(trace(a), "ack1/1' 1-4'");
  a.send(long_message(kGetMultiResponse, tid(1), Lid{1}, 2000));
  EXPECT_EQ(trace(a), "1'");
}

TEST(RmppReceiving, AcknowledgesTheFirstEachWindowAndTheLast) {
  Station a;
  a.receive(as_requester(segment(2)));
  a.receive(as_requester(segment(1, kFirst)));
  a.receive(as_requester(segment(66)));
  for (uint32_t number = 65; number > 2; --number) a.receive(as_requester(segment(number)));
  EXPECT_EQ(trace(a), "ack1/65'");
  a.receive(as_requester(segment(2)));
  a.receive(as_requester(segment(67, kLast, 21)));
  a.receive(as_requester(segment(7)));
  EXPECT_EQ(trace(a), "ack65/129' ack65/129'");
  a.receive(as_requester(segment(66)));
  a.wait(9999ms);
  a.receive(as_requester(segment(1, kFirst)));
  EXPECT_EQ(trace(a), "ack67/129' ack67/129'");
  ASSERT_EQ(a.inbox.size(), 1U);
  EXPECT_EQ(a.inbox[0].bytes.size(), 56U + 66 * 200 + 1);
  a.wait(1ms);
  EXPECT_TRUE(a.idle() && a.outbox.empty());
}

TEST(RmppReceiving, GivesASenderFortySeconds) {
  Station a;
  a.receive(as_requester(segment(1, kFirst)));
  a.wait(39s);
  a.receive(as_requester(segment(2)));
  EXPECT_EQ(trace(a), "ack1/65'");
  a.wait(1s);
  a.receive(as_requester(segment(3, kLast, 220)));
  EXPECT_EQ(trace(a), "abort118'");
  EXPECT_TRUE(a.idle() && a.inbox.empty());
}

TEST(RmppReceiving, EndsOnAWrongSegment) {
  const std::vector<std::pair<RmppHeader, std::string>> cases{
      {segment(2, kFirst), "abort120'"},
      {segment(1), "abort120'"},
      {segment(2, kLast, 19), "abort119'"},
      {{.status = RmppStatus{1}, .segment = 2}, "abort124'"},
      {{.version = 0, .segment = 2}, "abort125'"}};
  for (const auto& [header, answer] : cases) {
    Station a;
    a.receive(as_requester(segment(1, kFirst)));
    a.receive(as_requester(header));
    EXPECT_EQ(trace(a), "ack1/65' " + answer);
    EXPECT_TRUE(a.idle() && a.inbox.empty());
  }
}

TEST(RmppReceiving, StopsWhatItHasNoRoomFor) {
  Station a;
  a.receive(as_requester(segment(1, kFirst, UINT32_MAX)));
  EXPECT_EQ(trace(a), "stop1'");
  for (uint32_t i = 0; i < Reassembler::kMaxUnfinished; ++i) {
    a.receive(packet(kGetMulti, tid(i + 2), kB, segment(1, kFirst)));
  }
  a.sent();
  a.receive(as_requester(segment(1, kFirst)));
  a.receive(packet(kGetMulti, tid(2), kB, segment(2, kLast, 220)));
  a.receive(as_requester(segment(1, kFirst)));
  EXPECT_EQ(trace(a), "stop1' ack2/65' ack1/65'");
}

TEST(Rmpp, AClientThatLeavesEndsBothItsDirections) {
  Station a;
  a.send(request_of(3));
  a.receive(as_requester(segment(1, kFirst)));
  a.sent();
  a.transactions.abort_all();
  EXPECT_EQ(trace(a), "abort127' abort127");
  EXPECT_TRUE(a.idle());
}

TEST(Rmpp, EachClassHasItsOwnDataOffset) {
  for (const auto& [mad_class, offset] :
       {std::pair{0x03, 56U}, {0x06, 64U}, {0x30, 40U}, {0x4f, 40U}}) {
    for (const size_t size : {offset, offset + 1, 255U, 256U, 257U, 512 - offset, 513 - offset}) {
      Network network({}, 1);
      Message message = request_of(5);
      message.bytes[1] = std::byte(mad_class);
      message.bytes.resize(size);
      network.a.send(message);
      network.run();
      ASSERT_EQ(network.b.inbox.size(), 1U);
      const std::vector<std::byte>& got = network.b.inbox[0].bytes;
      EXPECT_TRUE(
          std::equal(got.begin() + 36, got.end(), message.bytes.begin() + 36, message.bytes.end()))
          << mad_class << " " << size;
      EXPECT_EQ(network.packets, size <= 256 ? 2U : size <= 512 - offset ? 4U : 5U);
    }
  }
}

/// Three transactions each way, with the same three TIDs.
void exchange_through(Network::Faults faults, unsigned seed) {
  constexpr std::array<size_t, 7> kSizes{0, 1, 200, 201, 13'000, 13'001, 30'000};
  const auto size_of = [&](const MadHeader& header) {
    return kSizes[(seed + raw(header.transaction.get()) * raw(header.method) / 3) % kSizes.size()];
  };
  const auto message = [&](MadMethod method, TransactionId id, Lid to) {
    return long_message(method, id, to, size_of(packet(method, id, to).mad.header));
  };
  Network network(faults, seed);
  for (Station* station : {&network.a, &network.b}) {
    station->serve = [&, station](const Message& request) {
      // A short timeout makes for quick retries, and then for a notice that nothing came back.
      station->send(message(kGetMultiResponse, request.head().header.transaction, request.peer.lid),
                    {1ms, 100});
    };
    for (uint32_t i = 0; i < 3; ++i) {
      station->send(message(kGetMulti, tid(i), station == &network.a ? kB : kA), {300ms, 100});
    }
  }
  network.run();
  for (const Station* station : {&network.a, &network.b}) {
    std::set<std::pair<TransactionId, MadMethod>> distinct;
    for (const Message& got : station->inbox) {
      const MadHeader header = got.head().header;
      EXPECT_TRUE(has_data(got, size_of(header)));
      distinct.emplace(header.transaction, header.method);
    }
    EXPECT_EQ(station->inbox.size(), 6U);
    EXPECT_EQ(distinct.size(), 6U);
    for (const Failure& failure : station->failures) {
      EXPECT_TRUE(failure.header.is_response() && failure.cause == Failure::Cause::kTimeout);
    }
  }
}

TEST(Rmpp, EverythingArrivesOnceThroughLossDuplicationAndReordering) {
  for (unsigned seed = 1; seed <= 160 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    exchange_through({seed % 4 * 10, seed / 4 % 2 * 20, seed / 8 % 3 * 40}, seed);
  }
}

TEST(Rmpp, MegabytesTakeOneAckForEachWindow) {
  constexpr size_t kSegments = 1 + 64 * 400;
  Network network({}, 1);
  network.a.send(request_of(kSegments));
  network.run();
  ASSERT_EQ(network.b.inbox.size(), 1U);
  EXPECT_TRUE(has_data(network.b.inbox[0], kSegments * kSegmentData));
  EXPECT_EQ(network.packets, kSegments + 401);
}

}  // namespace verbatim::mad::test
