// Our messages beside those of Linux 6.12, captured while rping ran on two Soft-RoCE guests.

#include <gtest/gtest.h>

#include <sstream>

#include "fabric/identity.h"
#include "unit/cm_network.h"

namespace verbatim::cm::linux_test {

using namespace rig;  // NOLINT(google-build-using-namespace)

constexpr const char* kReq =
    "01070203 00000000 00000002 82c8fb75 00100000 00000000 75fbc882 00000000 00000000 01061c06 "
    "00000aff fe4d0003 00000000 00000000 00001801 00000001 000000a0 841322a7 ffff37f0 ffffffff "
    "00000000 00000000 0000ffff 0a4d0003 00000000 00000000 0000ffff 0a4d0002 522c3000 00400088 "
    "0 0 0 0 0 0 0 0 0 0 0 0040ada3 0 0 0 0a4d0003 0 0 0 0a4d0002";
constexpr const char* kRep =
    "01070203 00000000 00000002 82c8fb75 00130000 00000000 bdd3fe9a 75fbc882 00000000 00001800 "
    "00000000 894b7400 010178e0 00000aff fe4d0002";
constexpr const char* kRtu = "01070203 0 00000002 82c8fb75 00140000 0 75fbc882 bdd3fe9a";
constexpr const char* kDreq = "01070203 0 00000002 82c8fb75 00150000 0 75fbc882 bdd3fe9a 00001800";
constexpr const char* kDrep = "01070203 0 00000002 82c8fb75 00160000 0 bdd3fe9a 75fbc882";
constexpr const char* kRej = "01070203 0 00000002 82c8fb75 00120000 0 0 75fbc882 00000008";

using Words = std::array<Big<uint32_t>, Mad::kBytes / 4>;

Mad parsed(const char* text) {
  std::istringstream in(text);
  Words words{};
  size_t count = 0;
  for (uint32_t word = 0; in >> std::hex >> word;) words.at(count++) = word;
  return std::bit_cast<Mad>(words);
}

std::string printed(const Mad& mad) {
  std::ostringstream out;
  for (const uint32_t word : std::bit_cast<Words>(mad)) out << std::hex << word << ' ';
  return out.str();
}

/// A captured message, with our random choices in place of Linux's.
template <class Message>
Mad edited(const char* text, const std::function<void(Message&)>& edit) {
  Mad mad = parsed(text);
  auto message = mad.read<Message>();
  edit(message);
  mad.write(message);
  return mad;
}

Offer rping_offer() {
  return {.qp = QpNumber{0x18},
          .responder_resources = 1,
          .initiator_depth = 1,
          .retries = 7,
          .rnr_retries = 7};
}

TEST(CmBesideLinux, WeAnswerItsClientAsItsServerDid) {
  Network net;
  net.deliver(net.client, parsed(kReq));
  End& end = net.server.ends.front();
  const Offer& asked = end.events.at(0).offer;
  EXPECT_EQ(asked.qp, QpNumber{0x18});
  EXPECT_EQ(asked.retries, 7);

  end->accept(rping_offer());
  const Mad rep = net.server.take_sent();
  const CommunicationId ours = ids_of(rep).local;
  EXPECT_EQ(printed(rep), printed(edited<Rep>(kRep, [&](Rep& theirs) {
              theirs.ids.local = ours;
              theirs.psn = rep.read<Rep>().psn;
              theirs.ack_delay = fabric::kAckDelay;
            })));
  EXPECT_EQ(end->qp_step(IBV_QPS_RTS).attributes.sq_psn, 0x841322U);
  EXPECT_EQ(end->qp_step(IBV_QPS_RTS).attributes.timeout, 17);
  const ibv_qp_attr rtr = end->qp_step(IBV_QPS_RTR).attributes;
  EXPECT_EQ(rtr.path_mtu, IBV_MTU_1024);
  EXPECT_EQ(rtr.ah_attr.grh.flow_label, 0x522c3U);
  EXPECT_EQ(Gid::from(rtr.ah_attr.grh.dgid), net.client.gid());

  const auto to_us = [&](Ids& ids) { ids.remote = ours; };
  net.deliver(net.client, edited<Ids>(kRtu, to_us));
  EXPECT_EQ(end->state(), State::kEstablished);
  net.deliver(net.client, edited<Ids>(kDreq, to_us));
  end->disconnect();
  EXPECT_EQ(printed(net.server.take_sent()),
            printed(edited<Ids>(kDrep, [&](Ids& ids) { ids.local = ours; })));
}

TEST(CmBesideLinux, WeAskItsServerAsItsClientDid) {
  Network net;
  const auto header = std::bit_cast<Octets<sizeof(IpHeader)>>(IpHeader::between(
      {Family::kIpv4, net.client.gid(), 0xada3}, {Family::kIpv4, net.server.gid(), 7174}));
  Offer offer = rping_offer();
  offer.private_data.assign(header.begin(), header.end());
  PathRecord path = net.client.path_to(net.server);
  path.flow_label = 0x522c3;
  End& end = net.client.open();
  end->connect(path, kService, IBV_QPT_RC, offer);

  const auto sent = [&] {
    Mad mad = net.client.take_sent();
    mad.header.transaction = parsed(kReq).header.transaction;
    return mad;
  };
  const Mad req = sent();
  const CommunicationId ours = ids_of(req).local;
  EXPECT_EQ(printed(req), printed(edited<Req>(kReq, [&](Req& theirs) {
              theirs.id = ours;
              theirs.psn = req.read<Req>().psn;
            })));

  const auto to_us = [&](Ids& ids) { ids.remote = ours; };
  const auto from_us = [&](Ids& ids) { ids.local = ours; };
  net.deliver(net.server, edited<Ids>(kRep, to_us));
  EXPECT_EQ(end->qp_step(IBV_QPS_RTS).attributes.sq_psn, 0x894b74U);
  end->confirm();
  EXPECT_EQ(printed(sent()), printed(edited<Ids>(kRtu, from_us)));
  end->disconnect();
  EXPECT_EQ(printed(sent()), printed(edited<Ids>(kDreq, from_us)));
  net.deliver(net.server, edited<Ids>(kDrep, to_us));
  EXPECT_EQ(end.events.back().type, EventType::kDisconnected);
}

TEST(CmBesideLinux, NobodyListeningGivesTheSameReject) {
  Network net;
  net.server.mood = Welcome::kNobody;
  net.deliver(net.client, parsed(kReq));
  EXPECT_EQ(printed(net.server.take_sent()), printed(parsed(kRej)));
}

TEST(CmBesideLinux, ItsRequestNamesBothAddresses) {
  const auto target = Target::of(parsed(kReq));
  EXPECT_EQ(target.service, kService);
  EXPECT_EQ(target.source.ip, Gid::from_ipv4(0x0a4d0003));
  EXPECT_EQ(target.source.port, 0xada3);
  EXPECT_EQ(target.destination.ip, Gid::from_ipv4(0x0a4d0002));
  EXPECT_EQ(target.destination.port, 7174);
}

}  // namespace verbatim::cm::linux_test
