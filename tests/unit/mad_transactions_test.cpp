#include "unit/mad_network.h"

namespace verbatim::mad::test {

constexpr MadMethod kGet = MadMethod::kGet;
constexpr MadMethod kGetResponse = MadMethod::kGetResponse;
constexpr Patience kOneSecond{1s};

MadPacket with_gids(MadPacket made, uint32_t near, uint32_t far) {
  made.peer.global = true;
  made.peer.header = {Gid::from_ipv4(near), Gid::from_ipv4(far)};
  return made;
}

TEST(Transactions, OnlyARequestGetsTheClientsNumber) {
  Station a;
  const TransactionId id{0x1111'2222'3333'4444};
  a.send(packet(kGet, id, kB));
  a.send(packet(kGetResponse, id, kB));
  a.send(packet(MadMethod::kTrapRepress, id, kB));
  MadPacket baseboard = packet(MadMethod::kSend, id, kB);
  baseboard.mad.header.mad_class = MadClass::kBaseboard;
  baseboard.mad.header.modifier = 1;
  a.send(baseboard);
  ASSERT_EQ(a.outbox.size(), 4U);
  EXPECT_EQ(raw(a.outbox[0].mad.header.transaction.get()), 0x7'3333'4444U);
  for (size_t i = 1; i < 4; ++i) EXPECT_EQ(a.outbox[i].mad.header.transaction, id) << i;
  EXPECT_TRUE(a.idle());
}

TEST(Transactions, RetriesOnTimeAndThenFails) {
  Station a;
  a.send(packet(kGet, tid(1), kB), {100ms, 2});
  for (int attempt = 0; attempt < 3; ++attempt) {
    a.wait(99ms);
    EXPECT_EQ(a.sent().size(), 1U);
    EXPECT_TRUE(a.failures.empty());
    a.wait(1ms);
  }
  ASSERT_EQ(a.failures.size(), 1U);
  EXPECT_EQ(a.failures[0].cause, Failure::Cause::kTimeout);
  EXPECT_EQ(a.failures[0].header.transaction, tid(1));
  a.receive(packet(kGetResponse, tid(1), kB));
  EXPECT_TRUE(a.sent().empty() && a.inbox.empty() && a.idle());
}

TEST(Transactions, RequestsCollideOnTidAndClassUntilAnswered) {
  Station a;
  ASSERT_EQ(a.send(packet(kGet, tid(1), kB), kOneSecond), 0);
  EXPECT_EQ(a.send(packet(MadMethod::kSet, TransactionId{1}, Lid{9})), EINVAL);
  EXPECT_EQ(a.send(with_gids(packet(kGet, tid(1), kB), 1, 2)), EINVAL);
  EXPECT_EQ(a.sent().size(), 1U);
  MadPacket other_class = packet(kGet, tid(1), kB);
  other_class.mad.header.mad_class = MadClass::kPerformance;
  EXPECT_EQ(a.send(other_class, kOneSecond), 0);
  EXPECT_EQ(a.send(packet(kGetResponse, tid(1), kB), kOneSecond), 0);
  a.receive(packet(kGetResponse, tid(1), kB));
  EXPECT_EQ(a.send(packet(kGet, tid(1), kB), kOneSecond), 0);
}

TEST(Transactions, ResponsesCollideOnlyForOneDestination) {
  Station a;
  const MadPacket response = packet(kGetResponse, tid(1), kB);
  const MadPacket elsewhere = packet(kGetResponse, tid(1), Lid{9});
  ASSERT_EQ(a.send(response, kOneSecond), 0);
  EXPECT_EQ(a.send(response), EINVAL);
  EXPECT_EQ(a.send(elsewhere, kOneSecond), 0);
  EXPECT_EQ(a.send(with_gids(response, 1, 2), kOneSecond), 0);
  EXPECT_EQ(a.send(with_gids(elsewhere, 5, 2)), EINVAL);
  EXPECT_EQ(a.send(with_gids(response, 1, 3)), 0);
  EXPECT_EQ(a.send(packet(kGet, tid(1), kB)), 0);
}

TEST(Transactions, AnyoneMayAnswerButOnlyOnceAndToTheRightAddress) {
  Station a;
  a.send(packet(kGet, tid(1), kB), kOneSecond);
  a.send(with_gids(packet(kGet, tid(2), kB), 1, 2), kOneSecond);
  MadPacket other_path = packet(kGetResponse, tid(1), kB);
  other_path.peer.path_bits = 1;
  MadPacket other_version = packet(kGetResponse, tid(1), kB);
  other_version.mad.header.base_version = 2;
  for (const MadPacket& wrong :
       {other_path, other_version, with_gids(packet(kGetResponse, tid(1), kB), 1, 2),
        packet(kGetResponse, tid(2), kB), with_gids(packet(kGetResponse, tid(2), kB), 3, 2)}) {
    a.receive(wrong);
  }
  EXPECT_TRUE(a.inbox.empty());
  for (int copy = 0; copy < 2; ++copy) {
    a.receive(packet(kGetResponse, tid(1), Lid{9}));
    a.receive(with_gids(packet(kGetResponse, tid(2), kB), 1, 9));
  }
  EXPECT_EQ(a.inbox.size(), 2U);
  EXPECT_TRUE(a.idle());
}

TEST(Transactions, ADirectedResponseNeedsNoAddress) {
  Station a;
  MadPacket smp = packet(kGet, tid(1), kPermissiveLid);
  smp.mad.header.mad_class = MadClass::kDirectedSubnet;
  a.send(smp, kOneSecond);
  smp.mad.header.method = kGetResponse;
  smp.peer.path_bits = 3;
  a.receive(smp);
  EXPECT_EQ(a.inbox.size(), 1U);
}

TEST(Transactions, AClientsOwnRmppIsLeftAlone) {
  Station a(Rmpp::kByClient);
  EXPECT_EQ(a.send(packet(kGetMulti, tid(1), kB, segment(1)), kOneSecond), 0);
  EXPECT_EQ(a.send(packet(kGetMulti, tid(1), kB, segment(2)), kOneSecond), 0);
  EXPECT_EQ(a.send(packet(kGetMulti, tid(1), kB)), EINVAL);
  EXPECT_EQ(a.send(long_message(kGetMulti, tid(2), kB, 201)), EINVAL);
  a.receive(packet(kGetMultiResponse, tid(3), kB, segment(5)));
  a.receive(packet(kGetMultiResponse, tid(3), kB));
  EXPECT_EQ(a.inbox.size(), 1U);
  EXPECT_EQ(a.sent().size(), 2U);
}

/// With any step that scans the others, this would not end.
TEST(Transactions, AHundredThousandMayBeOutstanding) {
  constexpr uint32_t kCount = 100'000;
  Station a;
  for (uint32_t i = 0; i < kCount; ++i) a.send(packet(kGet, tid(i), kB), kOneSecond);
  for (uint32_t i = kCount; i > 0; i -= 2) a.receive(packet(kGetResponse, tid(i - 1), kB));
  a.wait(1s);
  EXPECT_EQ(a.inbox.size(), kCount / 2);
  ASSERT_EQ(a.failures.size(), kCount / 2);
  EXPECT_EQ(a.failures.back().header.transaction, tid(kCount - 2));
}

}  // namespace verbatim::mad::test
