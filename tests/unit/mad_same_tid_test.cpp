// A and B each ask the other with the same TID, and B ends one of the two transfers.

#include "unit/mad_network.h"

namespace verbatim::mad::test {

constexpr size_t kSize = 100 * kSegmentData;

/// One pairing: how far each transaction has come, and which is the victim.
struct Pairing {
  bool b_is_responding;
  bool a_is_responding;
  bool victim_is_of_a;

  bool victim_is_response() const { return victim_is_of_a ? b_is_responding : a_is_responding; }
  bool b_sends_victim() const { return victim_is_of_a == victim_is_response(); }

  /// B's packets about a transaction have the response bit exactly if A began it.
  MadPacket from_b(const RmppHeader& header) const {
    return packet(victim_is_of_a ? kGetMultiResponse : kGetMulti, tid(1), kB, header);
  }
  MadPacket from_a(const RmppHeader& header) const {
    return packet(victim_is_of_a ? kGetMulti : kGetMultiResponse, tid(1), kA, header);
  }
};

/// Leaves both transfers stuck at their tenth segment.
void start_both(Network& network, const Pairing& pairing) {
  network.holds = [&](const MadPacket& arriving) {
    const bool response = arriving.mad.header.is_response();
    const bool of_a = (arriving.peer.lid == kA) != response;
    const RmppHeader header = rmpp_header(arriving.mad);
    return header.type == RmppType::kData && header.segment >= 10 &&
           response == (of_a ? pairing.b_is_responding : pairing.a_is_responding);
  };
  for (Station* station : {&network.a, &network.b}) {
    station->serve = [station](const Message& request) {
      station->send(long_message(kGetMultiResponse, tid(1), request.peer.lid, kSize));
    };
    station->send(long_message(kGetMulti, tid(1), station == &network.a ? kB : kA, kSize), {5s, 0});
  }
  network.settle();
  ASSERT_EQ(network.a.inbox.size(), pairing.a_is_responding);
  ASSERT_EQ(network.b.inbox.size(), pairing.b_is_responding);
}

size_t count_whole(const Station& station, MadMethod method) {
  return std::ranges::count_if(station.inbox, [&](const Message& message) {
    return message.head().header.method == method && has_data(message, kSize);
  });
}

void expect_only_the_victim_ends(const Pairing& pairing, unsigned seed,
                                 const std::function<void(Network&)>& end_it) {
  SCOPED_TRACE(testing::Message() << "responding: B " << pairing.b_is_responding << ", A "
                                  << pairing.a_is_responding << "; victim began at "
                                  << (pairing.victim_is_of_a ? 'A' : 'B') << "; seed " << seed);
  Network network({0, seed % 2 * 20, seed % 3 * 30}, seed);
  start_both(network, pairing);
  end_it(network);
  network.settle();
  ASSERT_EQ(network.a.failures.size(), !pairing.b_sends_victim());
  for (const Failure& failure : network.a.failures) {
    EXPECT_EQ(failure.cause, Failure::Cause::kAbort);
    EXPECT_EQ(failure.header.is_response(), pairing.victim_is_response());
  }
  network.run();
  const Station& loser = pairing.victim_is_of_a ? network.a : network.b;
  const Station& winner = pairing.victim_is_of_a ? network.b : network.a;
  EXPECT_EQ(count_whole(loser, kGetMulti), 1U);
  EXPECT_EQ(count_whole(winner, kGetMultiResponse), 1U);
  EXPECT_EQ(count_whole(winner, kGetMulti), pairing.victim_is_response());
  EXPECT_EQ(loser.inbox.size(), 1U);
  // The survivor's request is the winner's, and its response is the loser's.
  for (const Failure& failure : winner.failures) EXPECT_TRUE(failure.header.is_response());
  for (const Failure& failure : loser.failures) EXPECT_FALSE(failure.header.is_response());
}

void for_each_pairing(const std::function<void(const Pairing&)>& test) {
  for (unsigned bits = 0; bits < 8; ++bits) test({(bits & 1) != 0, (bits & 2) != 0, bits >= 4});
}

TEST(SameTid, AnAbortOfAnyStatusEndsExactlyItsTransfer) {
  for_each_pairing([](const Pairing& pairing) {
    for (uint8_t status = 118; status <= 127; ++status) {
      expect_only_the_victim_ends(pairing, status, [&](Network& network) {
        const MadPacket abort = pairing.from_b(rmpp_ending(RmppStatus{status}));
        for (int copy = 0; copy <= status % 2; ++copy) network.a.receive(abort);
      });
    }
  });
}

TEST(SameTid, AStopEndsExactlyItsTransfer) {
  for_each_pairing([](const Pairing& pairing) {
    if (pairing.b_sends_victim()) return;
    expect_only_the_victim_ends(pairing, 1, [&](Network& network) {
      network.a.receive(pairing.from_b(rmpp_ending(RmppStatus::kResourcesExhausted)));
    });
  });
}

/// Here B's own protocol decides to abort, and so chooses the bit.
TEST(SameTid, AWrongPacketEndsExactlyItsTransferAtBothEnds) {
  for_each_pairing([](const Pairing& pairing) {
    for (unsigned seed = 0; seed < 6; ++seed) {
      expect_only_the_victim_ends(pairing, seed, [&](Network& network) {
        const RmppHeader bad_ack = seed < 3 ? rmpp_ack(5, 4) : rmpp_ack(99, 99);
        const RmppHeader bad_data = segment(10, seed < 3 ? RmppHeader::kFirst : RmppHeader::kLast);
        network.b.receive(pairing.from_a(pairing.b_sends_victim() ? bad_ack : bad_data));
      });
    }
  });
}

/// A's request still awaits an ACK while the response is arriving, so the bit is the same for both.
TEST(SameTid, WithinOneTransactionTheStatusSaysWhichHalfEnds) {
  for (const RmppStatus status : {RmppStatus::kTotalTimeTooLong, RmppStatus::kTooManyRetries}) {
    Station a;
    const auto arrive = [&](const RmppHeader& header) {
      a.receive(packet(kGetMultiResponse, tid(1), kB, header));
    };
    a.send(long_message(kGetMulti, tid(1), kB, kSize), {1s, 0});
    arrive(segment(1, RmppHeader::kFirst));
    arrive(rmpp_ending(status));
    a.sent();
    arrive(segment(2, RmppHeader::kLast, 220));
    const bool request_ended = status == RmppStatus::kTotalTimeTooLong;
    EXPECT_EQ(a.failures.size(), request_ended);
    EXPECT_EQ(a.sent().size(), request_ended) << "the response's last ACK";
  }
}

}  // namespace verbatim::mad::test
