#include <netinet/ip.h>

#include <array>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

class Datagrams : public PairTest {
 protected:
  Datagrams() : PairTest({.type = IBV_QPT_UD}) { a.memory.write(0, pattern(2 * kPage)); }

  Work send(uint32_t length = 8, uint32_t qkey = kQKey) const {
    return Work::send(a.memory.sge(0, length)).to(ah, b.qp->qp_num, qkey);
  }
  ibv_wc deliver(const Work& work) const {
    post_receive(b.qp, b.memory.sge(0, 2 * kPage));
    EXPECT_EQ(a.run(work), IBV_WC_SUCCESS);
    return await_success(b.receive_cq);
  }
  bool is_dropped(const Work& work) const {
    post_receive(b.qp, b.memory.sge(0, 2 * kPage));
    return a.run(work) == IBV_WC_SUCCESS && stays_empty(b.receive_cq) && is_untouched(b.memory);
  }
  ibv_port_attr port() const {
    ibv_port_attr attributes{};
    must(ibv_query_port(context, kPort, &attributes));
    return attributes;
  }
  void use_global_path(uint8_t gid_index) {
    path.is_global = 1;
    path.grh = {
        .flow_label = 0x12345, .sgid_index = gid_index, .hop_limit = 9, .traffic_class = 32};
    must(ibv_query_gid(context, kPort, gid_index, &path.grh.dgid));
    ah = own(ibv_create_ah(pd, &path));
  }

  ibv_ah_attr path = device.path_to(device.address());
  Owned<ibv_ah> ah = own(ibv_create_ah(pd, &path));
};

TEST_F(Datagrams, LandAfterRoomForTheGlobalHeader) {
  for (const uint32_t length : {0, 1, 100, 4096}) {
    const ibv_wc received = deliver(send(length));
    EXPECT_EQ(received.opcode, IBV_WC_RECV);
    EXPECT_EQ(received.byte_len, kGrhBytes + length);
    EXPECT_EQ(received.wc_flags, device.is_roce() ? IBV_WC_GRH : 0);
    EXPECT_EQ(b.memory.read(kGrhBytes, length), pattern(length));
  }
}

TEST_F(Datagrams, SayWhereTheyCameFrom) {
  path.sl = 5;
  ah = own(ibv_create_ah(pd, &path));
  const ibv_wc received = deliver(send().immediate(kImmediate));
  EXPECT_EQ(received.qp_num, b.qp->qp_num);
  EXPECT_EQ(received.src_qp, a.qp->qp_num);
  EXPECT_EQ(received.slid, device.port.lid);
  EXPECT_EQ(received.imm_data, kImmediate);
  EXPECT_NE(received.wc_flags & IBV_WC_WITH_IMM, 0);
  EXPECT_EQ(received.sl, device.is_roce() ? 0xa : 5);
}

TEST_F(Datagrams, TheHeaderMayHaveAScatterEntryOfItsOwn) {
  must(try_receive(b.qp, {b.memory.sge(kPage, kGrhBytes), b.memory.sge(0, 8)}));
  EXPECT_EQ(a.run(send().with(IBV_SEND_INLINE)), IBV_WC_SUCCESS);
  await_success(b.receive_cq);
  EXPECT_EQ(b.memory.read(0, 8), pattern(8));
}

TEST_F(Datagrams, CarryTheGlobalHeaderOfTheirPath) {
  use_global_path(0);
  EXPECT_EQ(deliver(send()).wc_flags, IBV_WC_GRH);
  const auto* header = reinterpret_cast<const ibv_grh*>(b.memory.data());
  EXPECT_EQ(be32toh(header->version_tclass_flow), 0x6201'2345);
  EXPECT_EQ(header->next_hdr, device.is_roce() ? IPPROTO_UDP : 0x1b);
  EXPECT_EQ(be16toh(header->paylen), (device.is_roce() ? 8 : 0) + 12 + 8 + 8 + 4);
  EXPECT_EQ(header->hop_limit, 9);
  EXPECT_EQ(header->sgid, path.grh.dgid);
  EXPECT_EQ(header->dgid, path.grh.dgid);
}

TEST_F(Datagrams, CarryAnIpv4HeaderInTheSecondHalfOfThatRoom) {
  if (!device.is_roce()) GTEST_SKIP() << "only RoCE has IPv4 addresses";
  use_global_path(3);
  deliver(send());
  const auto* header = reinterpret_cast<const iphdr*>(b.memory.data() + 20);
  EXPECT_EQ(header->version, 4);
  EXPECT_EQ(header->tos, 32);
  EXPECT_EQ(header->ttl, 9);
  EXPECT_EQ(std::memcmp(&header->saddr, &path.grh.dgid.raw[12], 4), 0);
}

TEST_F(Datagrams, CanBeAnsweredFromTheirCompletion) {
  for (int gid_index = -1; gid_index < device.gid_count(); ++gid_index) {
    if (gid_index >= 0) use_global_path(gid_index);
    ibv_wc received = deliver(send());
    const auto back = own(
        ibv_create_ah_from_wc(pd, &received, reinterpret_cast<ibv_grh*>(b.memory.data()), kPort));
    post_receive(a.qp, a.memory.sge(2 * kPage, 64));
    EXPECT_EQ(b.run(Work::send(b.memory.sge(0, 8)).to(back, received.src_qp)), IBV_WC_SUCCESS);
    EXPECT_EQ(await_success(a.receive_cq).wc_flags, received.wc_flags);
  }
}

TEST_F(Datagrams, AWrongQueueKeyIsDroppedAndCounted) {
  const uint32_t before = port().qkey_viol_cntr;
  EXPECT_TRUE(is_dropped(send(8, kQKey + 1)));
  EXPECT_EQ(port().qkey_viol_cntr, before + 1);
  ibv_qp_attr change{.qkey = kQKey + 1};
  must(ibv_modify_qp(b.qp, &change, IBV_QP_QKEY));
  EXPECT_EQ(deliver(send(8, kQKey + 1)).byte_len, kGrhBytes + 8);
}

TEST_F(Datagrams, AQueueKeyWithTheTopBitMeansTheSendersOwn) {
  EXPECT_EQ(deliver(send(8, 0x8000'0000)).byte_len, kGrhBytes + 8);
}

TEST_F(Datagrams, TwoLimitedPartitionKeysAreDroppedAndCounted) {
  if (device.is_roce()) GTEST_SKIP() << "RoCE has only the default partition key";
  pair.reconnect([](ibv_qp_attr& set) { set.pkey_index = 1; });
  const uint32_t before = port().bad_pkey_cntr;
  EXPECT_TRUE(is_dropped(send()));
  EXPECT_EQ(port().bad_pkey_cntr, before + 1);
}

TEST_F(Datagrams, AreDroppedIfNobodyTakesThem) {
  EXPECT_EQ(a.run(send()), IBV_WC_SUCCESS);
  EXPECT_TRUE(is_dropped(send().to(ah, 0xff'fffe)));
  const auto nowhere = device.create_ah({0x7777, {.raw = {0xfe, 0x80}}});
  EXPECT_TRUE(is_dropped(send().to(nowhere, b.qp->qp_num)));
}

TEST_F(Datagrams, AreNoLongerThanTheMtu) {
  EXPECT_EQ(a.run(send(4097)), IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(state_of(a.qp), IBV_QPS_SQE);
}

TEST_F(Datagrams, AReceiveWithoutRoomForTheHeaderFails) {
  post_receive(b.qp, b.memory.sge(0, kGrhBytes + 7), 1);
  EXPECT_EQ(a.run(send()), IBV_WC_SUCCESS);
  EXPECT_TRUE(completes(b.receive_cq, 1, IBV_WC_LOC_LEN_ERR));
}

TEST_F(Datagrams, NeedAnAddressHandle) {
  EXPECT_EQ(send().to(nullptr, b.qp->qp_num).try_post(a.qp), EINVAL);
}

TEST_F(Datagrams, AddressHandlesAreChecked) {
  const auto create_with = [&](const std::function<void(ibv_ah_attr&)>& mistake) {
    ibv_ah_attr attributes = path;
    mistake(attributes);
    return refusal(ibv_create_ah(pd, &attributes));
  };
  EXPECT_EQ(create_with([](ibv_ah_attr& set) { set.port_num = 0; }), EINVAL);
  EXPECT_EQ(create_with([](ibv_ah_attr& set) { set.port_num = 2; }), EINVAL);
  EXPECT_EQ(create_with([](ibv_ah_attr& set) { set.is_global = 0; }),
            device.is_roce() ? EINVAL : 0);
  EXPECT_EQ(create_with([&](ibv_ah_attr& set) {
              set.is_global = 1;
              set.grh.sgid_index = device.port.gid_tbl_len;
            }),
            EINVAL);
}

TEST_F(Datagrams, AReplyAddressIsTheirPathReversed) {
  use_global_path(0);
  ibv_wc received = deliver(send());
  auto* header = reinterpret_cast<ibv_grh*>(b.memory.data());
  ibv_ah_attr back{};
  must(ibv_init_ah_from_wc(context, kPort, &received, header, &back));
  EXPECT_EQ(back.dlid, device.port.lid);
  EXPECT_EQ(back.grh.dgid, path.grh.dgid);
  EXPECT_EQ(back.grh.flow_label, path.grh.flow_label);
  EXPECT_EQ(back.grh.traffic_class, path.grh.traffic_class);
  EXPECT_EQ(ibv_init_ah_from_wc(context, 2, &received, header, &back), -1);
  EXPECT_EQ(ibv_init_ah_from_wc(context, kPort, &received, nullptr, &back), -1);
  EXPECT_EQ(ibv_init_ah_from_wc(context, kPort, nullptr, header, &back), -1);
  header->dgid.raw[15] ^= 0x55;
  EXPECT_EQ(ibv_init_ah_from_wc(context, kPort, &received, header, &back), -1);
  *header = {};
  EXPECT_EQ(ibv_init_ah_from_wc(context, kPort, &received, header, &back), -1);
}

TEST_F(Datagrams, LeaveThroughAnInterfaceWithNoVlan) {
  std::array<uint8_t, ETHERNET_LL_SIZE> mac{1};
  uint16_t vlan = 0;
  must(ibv_resolve_eth_l2_from_gid(context, &path, mac.data(), &vlan));
  EXPECT_EQ(mac, decltype(mac){});
  EXPECT_EQ(vlan, 0xffff);
  EXPECT_EQ(ibv_resolve_eth_l2_from_gid(context, nullptr, mac.data(), &vlan), -EINVAL);
}

}  // namespace
}  // namespace verbatim::test
