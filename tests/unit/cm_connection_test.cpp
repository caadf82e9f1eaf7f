// One case of the CM's state machine at a time, packet by packet.

#include <gtest/gtest.h>

#include "unit/cm_network.h"

namespace verbatim::cm::connection_test {

using namespace rig;  // NOLINT(google-build-using-namespace)
using enum EventType;
using History = std::vector<EventType>;

class CmConnection : public testing::Test, public Network {
 protected:
  static Offer offer(uint32_t qp) { return {.qp = QpNumber{qp}}; }

  /// Takes a connection as far as the client's RTU, which is left unsent.
  std::pair<End&, End&> up_to_rtu() {
    End& active = client.connect(server, offer(1));
    pass(client);
    End& passive = server.ends.back();
    passive->accept(offer(2));
    pass(server);
    active->confirm();
    return {active, passive};
  }
  std::pair<End&, End&> established() {
    const auto ends = up_to_rtu();
    pass(client);
    return ends;
  }
  static RejectReason reason_of(const Mad& mad) {
    EXPECT_EQ(attribute_of(mad), Attribute::kRej);
    return mad.read<Rej>().reason;
  }
  static int error_of(const std::function<void()>& call) {
    try {
      call();
      return 0;
    } catch (const Error& error) {
      return error.code();
    }
  }
};

TEST_F(CmConnection, ALostRtuIsMadeUpForByARepeatedRep) {
  auto [active, passive] = up_to_rtu();
  client.take_sent();
  advance_to(deadline());
  EXPECT_EQ(attribute_of(pass(server)), Attribute::kRep);
  EXPECT_EQ(attribute_of(pass(client)), Attribute::kRtu);
  EXPECT_EQ(passive.history(), (History{kConnectRequest, kEstablished}));
  EXPECT_EQ(active.history(), History{kConnectResponse});
}

TEST_F(CmConnection, ALostRtuIsMadeUpForByData) {
  auto [active, passive] = up_to_rtu();
  passive->establish();
  EXPECT_EQ(deadline(), os::kNever);
  pass(client);
  EXPECT_EQ(passive.history(), (History{kConnectRequest, kEstablished}));
  EXPECT_EQ(error_of([&, &end = passive] { end->establish(); }), EISCONN);
}

TEST_F(CmConnection, SilenceEndsAfterSixteenRequests) {
  End& active = client.connect(server, offer(1));
  while (active.events.empty()) advance_to(deadline());
  EXPECT_EQ(active.events[0].type, kUnreachable);
  EXPECT_EQ(active.events[0].status, -ETIMEDOUT);
  EXPECT_EQ(std::chrono::round<std::chrono::seconds>(clock.time_since_epoch()).count(), 69);
  for (int i = 0; i < 16; ++i) EXPECT_EQ(attribute_of(client.take_sent()), Attribute::kReq);
  EXPECT_EQ(reason_of(client.take_sent()), RejectReason::kTimeout);
}

TEST_F(CmConnection, ASlowProgramGetsMoreTime) {
  End& active = client.connect(server, offer(1));
  pass(client);
  EXPECT_TRUE(server.sent.empty());
  while (clock < os::Time(std::chrono::minutes(10))) {
    advance_to(deadline());
    pass(client);
    ASSERT_EQ(attribute_of(pass(server)), Attribute::kMra);
  }
  ASSERT_EQ(server.ends.size(), 1U);
  server.ends.back()->accept(offer(2));
  pass(server);
  EXPECT_EQ(active.history(), History{kConnectResponse});
}

TEST_F(CmConnection, ABusyListenerIsAskedAgain) {
  server.mood = Welcome::kBusy;
  client.connect(server, offer(1));
  pass(client);
  EXPECT_TRUE(server.sent.empty());
  EXPECT_EQ(server.table.size(), 0U);
  server.mood = Welcome::kReady;
  advance_to(deadline());
  pass(client);
  EXPECT_EQ(server.ends.size(), 1U);
}

TEST_F(CmConnection, ARequestCanBeTakenBackBeforeTheServersIdIsKnown) {
  client.close(client.connect(server, offer(1)));
  pass(client);
  pass(client);
  EXPECT_EQ(server.ends.back().history(), (History{kConnectRequest, kRejected}));
  EXPECT_EQ(server.ends.back().events.back().status, 4);
  EXPECT_EQ(error_of([&] { server.ends.back()->accept(offer(2)); }), EINVAL);
}

TEST_F(CmConnection, BothEndsMayDisconnectAtOnce) {
  auto [active, passive] = established();
  active->disconnect();
  passive->disconnect();
  while (!client.sent.empty() || !server.sent.empty()) pass(client.sent.empty() ? server : client);
  while (deadline() != os::kNever) advance_to(deadline());
  EXPECT_EQ(active.history(), (History{kConnectResponse, kDisconnected, kTimeWaitExit}));
  EXPECT_EQ(passive.history(),
            (History{kConnectRequest, kEstablished, kDisconnected, kTimeWaitExit}));
}

TEST_F(CmConnection, AClosedConnectionRepeatsItsDreq) {
  auto [active, passive] = established();
  client.close(active);
  client.take_sent();
  advance_to(deadline());
  pass(client);
  EXPECT_EQ(passive.events.back().type, kDisconnected);
}

TEST_F(CmConnection, AQpThatIsOfferedTwiceEndsItsOldConnection) {
  auto [active, passive] = established();
  End& second = client.connect(server, offer(1));
  pass(client);
  EXPECT_EQ(attribute_of(pass(server)), Attribute::kDreq);
  EXPECT_EQ(reason_of(pass(server)), RejectReason::kStaleConnection);
  EXPECT_EQ(active.events.back().type, kDisconnected);
  EXPECT_EQ(second.history(), History{kRejected});
  // Now that the old one is on its way out, the QP may be used again.
  client.connect(server, offer(1));
  pass(client);
  EXPECT_EQ(server.ends.size(), 2U);
}

TEST_F(CmConnection, OnlyThePeerCanEndAConnection) {
  auto [active, passive] = established();
  active->disconnect();
  const Mad dreq = client.take_sent();
  const Station stranger(9, clock);
  server.table.receive(server.from(stranger, dreq));
  for (const size_t offset : {offsetof(Ids, local), offsetof(Dreq, remote_qp)}) {
    Mad wrong = dreq;
    wrong.data.at(offset) ^= std::byte{1};
    deliver(client, wrong);
  }
  EXPECT_EQ(passive->state(), State::kEstablished);
  deliver(client, dreq);
  EXPECT_EQ(passive->state(), State::kDreqReceived);
}

TEST_F(CmConnection, ABadRequestIsRefusedWithItsReason) {
  client.connect(server, offer(1));
  const Mad good = client.take_sent();
  const auto refused = [&](const std::function<void(Req&)>& spoil) {
    Mad mad = good;
    auto req = mad.read<Req>();
    spoil(req);
    mad.write(req);
    deliver(client, mad);
    return raw(reason_of(server.take_sent()));
  };
  EXPECT_EQ(refused([](Req& req) { req.id = CommunicationId{}; }), 6);
  EXPECT_EQ(refused([](Req& req) { req.service_type = 2; }), 9);
  EXPECT_EQ(refused([](Req& req) { req.path.remote_gid.bytes[15] ^= 8; }), 12);
  EXPECT_EQ(refused([](Req& req) { req.path.local_gid.bytes[15] ^= 8; }), 12);
  EXPECT_EQ(refused([](Req& req) { req.pkey = PKey{0x8123}; }), 12);
  EXPECT_EQ(refused([](Req& req) { req.mtu = 6; }), 26);
  Mad old = good;
  old.header.class_version = 1;
  deliver(client, old);
  EXPECT_EQ(raw(reason_of(server.take_sent())), 31);
  EXPECT_EQ(server.table.size(), 0U);
}

TEST_F(CmConnection, EachTransportGetsOnlyItsOwnAttributes) {
  constexpr int kRtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  constexpr int kRts = IBV_QP_STATE | IBV_QP_SQ_PSN;
  constexpr int kResponder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int kRequester =
      IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  const auto masks = [&](ibv_qp_type type) {
    const End& active = client.connect(server, offer(type), type);
    pass(client);
    const End& passive = server.ends.back();
    passive->accept(offer(77));
    pass(server);
    EXPECT_EQ(active->qp_step(IBV_QPS_RTR).attributes.dest_qp_num, 77U);
    return std::array{active->qp_step(IBV_QPS_RTR).mask, active->qp_step(IBV_QPS_RTS).mask,
                      passive->qp_step(IBV_QPS_RTR).mask, passive->qp_step(IBV_QPS_RTS).mask};
  };
  EXPECT_EQ(masks(IBV_QPT_RC), (std::array{kRtr | kResponder, kRts | kRequester, kRtr | kResponder,
                                           kRts | kRequester}));
  EXPECT_EQ(masks(IBV_QPT_UC), (std::array{kRtr, kRts, kRtr, kRts}));
  EXPECT_EQ(masks(IBV_QPT_XRC_SEND),
            (std::array{kRtr, kRts | kRequester, kRtr | kResponder, kRts | IBV_QP_TIMEOUT}));
}

TEST_F(CmConnection, VendorOptionsTravelBothWays) {
  const End& active = client.connect(server, {.vendor = {0x15b3, 7}});
  pass(client);
  const VendorOptions asked = server.ends.back().events[0].offer.vendor;
  server.ends.back()->accept({.vendor = {0xabcdef, 5}});
  pass(server);
  const VendorOptions granted = active.events.at(0).offer.vendor;
  EXPECT_EQ((std::array{asked.vendor, asked.options, granted.vendor, granted.options}),
            (std::array<uint32_t, 4>{0x15b3, 7, 0xabcdef, 5}));
}

}  // namespace verbatim::cm::connection_test
