#include <fcntl.h>
#include <net/if.h>

#include <array>

#include "verbs/fixture.h"

namespace verbatim::test {
namespace {

using Adapter = DeviceTest;

bool is_ipv4(const ibv_gid& gid) {
  return gid.global.subnet_prefix == 0 && be64toh(gid.global.interface_id) >> 32 == 0xffff;
}

TEST_F(Adapter, IsTheOnlyDevice) {
  int count = 0;
  ibv_device** list = ibv_get_device_list(&count);
  ASSERT_EQ(count, 1);
  EXPECT_EQ(list[1], nullptr);
  EXPECT_STREQ(ibv_get_device_name(list[0]), "vbt0");
  EXPECT_EQ(list[0]->node_type, IBV_NODE_CA);
  EXPECT_EQ(list[0]->transport_type, IBV_TRANSPORT_IB);
  EXPECT_EQ(ibv_get_device_guid(list[0]), limits.node_guid);
  ibv_free_device_list(list);
  EXPECT_STREQ(ibv_get_device_name(context->device), "vbt0") << "an open device outlives its list";
}

TEST_F(Adapter, AnswersBothQueriesAlike) {
  ibv_device_attr plain{};
  must(ibv_query_device(context, &plain));
  EXPECT_NE(plain.node_guid, 0);
  EXPECT_NE(plain.vendor_id, 0);
  EXPECT_EQ(plain.node_guid, limits.node_guid);
  EXPECT_EQ(plain.max_qp, limits.max_qp);
  EXPECT_EQ(plain.atomic_cap, limits.atomic_cap);
  EXPECT_EQ(plain.device_cap_flags, static_cast<uint32_t>(extended.device_cap_flags_ex));
  EXPECT_EQ(plain.phys_port_cnt, 1);
  EXPECT_EQ(extended.phys_port_cnt_ex, 1);
}

TEST_F(Adapter, AdvertisesWhatItHasAndNothingElse) {
  constexpr unsigned kPresent = IBV_DEVICE_BAD_PKEY_CNTR | IBV_DEVICE_BAD_QKEY_CNTR |
                                IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE |
                                IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
                                IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC;
  constexpr unsigned kAbsent = IBV_DEVICE_RESIZE_MAX_WR | IBV_DEVICE_AUTO_PATH_MIG |
                               IBV_DEVICE_UD_IP_CSUM | IBV_DEVICE_RAW_IP_CSUM |
                               IBV_DEVICE_MANAGED_FLOW_STEERING;
  EXPECT_EQ(limits.device_cap_flags & (kPresent | kAbsent), kPresent);
  EXPECT_EQ(extended.tso_caps.max_tso, 0);
  EXPECT_EQ(extended.max_wq_type_rq, 0);
  EXPECT_EQ(extended.raw_packet_caps, 0);
  EXPECT_EQ(extended.tm_caps.max_num_tags, 0);
}

TEST_F(Adapter, WritesNoMoreThanAnOlderCallersStructureHolds) {
  constexpr size_t kOlderSize = offsetof(ibv_device_attr_ex, completion_timestamp_mask);
  ibv_device_attr_ex attributes{.completion_timestamp_mask = 7};
  must(verbs_get_ctx(context)->query_device_ex(context, nullptr, &attributes, kOlderSize));
  EXPECT_EQ(attributes.orig_attr.max_qp, limits.max_qp);
  EXPECT_EQ(attributes.completion_timestamp_mask, 7);
}

TEST_F(Adapter, HasOneActivePort) {
  EXPECT_EQ(device.port.state, IBV_PORT_ACTIVE);
  EXPECT_EQ(device.port.max_mtu, IBV_MTU_4096);
  EXPECT_EQ(device.port.active_mtu, IBV_MTU_4096);
  EXPECT_EQ(device.port.lid == 0, device.is_roce());
  EXPECT_EQ((device.port.flags & IBV_QPF_GRH_REQUIRED) != 0, device.is_roce());
  ibv_port_attr port{};
  EXPECT_EQ(ibv_query_port(context, 0, &port), EINVAL);
  EXPECT_EQ(ibv_query_port(context, 2, &port), EINVAL);
}

TEST_F(Adapter, GivesTheSameGidsThroughEveryQuery) {
  const int count = device.gid_count();
  ASSERT_GE(device.port.gid_tbl_len, count);
  std::array<ibv_gid_entry, 8> table{};
  ASSERT_EQ(ibv_query_gid_table(context, table.data(), table.size(), 0), count);
  for (int index = 0; index < count; ++index) {
    ibv_gid gid{};
    ibv_gid_entry entry{};
    must(ibv_query_gid(context, kPort, index, &gid));
    must(ibv_query_gid_ex(context, kPort, index, &entry, 0));
    EXPECT_EQ(is_ipv4(gid), index % 2 == 1);
    for (const ibv_gid_entry& other : {entry, table.at(index)}) {
      EXPECT_EQ(other.gid, gid);
      EXPECT_EQ(other.gid_index, index);
      EXPECT_EQ(other.port_num, kPort);
      EXPECT_EQ(other.gid_type, device.is_roce() ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_IB);
      EXPECT_EQ(other.ndev_ifindex != 0, device.is_roce());
    }
  }
  EXPECT_EQ(table[0].gid.global.subnet_prefix, htobe64(0xfe80'0000'0000'0000));
}

TEST_F(Adapter, ShowsFreePlacesInItsGidTableAsEmpty) {
  ASSERT_EQ(device.port.gid_tbl_len, device.is_roce() ? 8 : 1);
  for (int index = device.gid_count(); index < device.port.gid_tbl_len; ++index) {
    ibv_gid gid = device.address().gid;
    must(ibv_query_gid(context, kPort, index, &gid));
    EXPECT_EQ(gid, ibv_gid{});
    ibv_gid_entry entry{};
    EXPECT_EQ(ibv_query_gid_ex(context, kPort, index, &entry, 0), ENODATA);
    ibv_ah_attr path = device.path_to(device.address());
    path.grh.sgid_index = index;
    EXPECT_EQ(refusal(ibv_create_ah(pd, &path)), ENODATA);
  }
}

TEST_F(Adapter, RefusesGidQueriesOutsideItsTable) {
  const int count = device.port.gid_tbl_len;
  ibv_gid gid{};
  EXPECT_EQ(ibv_query_gid(context, kPort, count, &gid), -1);
  EXPECT_EQ(ibv_query_gid(context, kPort, -1, &gid), -1);
  EXPECT_EQ(ibv_query_gid(context, 2, 0, &gid), -1);
  std::array<ibv_gid_entry, 8> table{};
  EXPECT_EQ(ibv_query_gid_ex(context, kPort, count, table.data(), 0), EINVAL);
  EXPECT_EQ(ibv_query_gid_ex(context, 256 + kPort, 0, table.data(), 0), EINVAL);
  EXPECT_EQ(ibv_query_gid_ex(context, kPort, 0, table.data(), 1), EINVAL);
  EXPECT_EQ(ibv_query_gid_table(context, table.data(), device.gid_count() - 1, 0), -EINVAL);
  EXPECT_EQ(ibv_query_gid_table(context, table.data(), table.size(), 1), -EINVAL);
}

TEST_F(Adapter, ListsItsPartitionKeys) {
  std::vector<uint16_t> keys = {0xffff};
  if (!device.is_roce()) keys.insert(keys.end(), {0x7fff, 0});
  ASSERT_EQ(device.port.pkey_tbl_len, device.is_roce() ? 1 : 32);
  __be16 key = 0;
  for (int index = 0; index < std::ssize(keys); ++index) {
    must(ibv_query_pkey(context, kPort, index, &key));
    EXPECT_EQ(be16toh(key), keys[index]);
    EXPECT_EQ(ibv_get_pkey_index(context, kPort, key), index);
  }
  EXPECT_EQ(ibv_query_pkey(context, kPort, device.port.pkey_tbl_len, &key), -1);
  EXPECT_EQ(ibv_query_pkey(context, 2, 0, &key), -1);
  EXPECT_EQ(ibv_get_pkey_index(context, kPort, htobe16(0x8001)), -1);
}

TEST_F(Adapter, NeedsNoForkProtection) {
  EXPECT_EQ(ibv_fork_init(), 0);
  EXPECT_EQ(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
}

TEST_F(Adapter, HonoursNonBlockingOnTheEventDescriptor) {
  must(fcntl(context->async_fd, F_SETFL, O_NONBLOCK));
  ibv_async_event event{};
  EXPECT_EQ(ibv_get_async_event(context, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(Adapter, GivesEachContextItsOwnEvents) {
  const Device other;
  const Endpoint a(device);
  const Endpoint b(other);
  a.connect(b.address());
  b.connect(a.address());
  EXPECT_EQ(a.run(Work::write(a.memory.sge(0, 8), a.memory.remote())), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(await_event(other.context).element.qp, b.qp.get());
  EXPECT_TRUE(stays_quiet(context->async_fd));
}

TEST_F(Adapter, ReclaimsWhatAClosedContextStillHeld) {
  const Endpoint a(device);
  const Pages target(kPage);
  ibv_context* other = own(ibv_open_device(context->device)).release();
  ibv_pd* domain = own(ibv_alloc_pd(other)).release();
  ibv_mr* mr = own(ibv_reg_mr(domain, target.data(), kPage, kFullAccess)).release();
  ibv_cq* cq = own(ibv_create_cq(other, 1, nullptr, nullptr, 0)).release();
  ibv_qp_init_attr initial{.send_cq = cq, .recv_cq = cq, .cap = {1, 1}, .qp_type = IBV_QPT_RC};
  ibv_qp* qp = own(ibv_create_qp(domain, &initial)).release();
  bring_up(qp, attributes_for(device, a.address()));
  a.connect({device.address(), qp->qp_num});
  const Work write = Work::write(a.memory.sge(0, 8), remote_in(mr));
  EXPECT_EQ(a.run(write), IBV_WC_SUCCESS);

  must(ibv_close_device(other));
  a.memory.word() = 1;
  EXPECT_EQ(a.run(write), IBV_WC_RETRY_EXC_ERR);
  EXPECT_TRUE(is_untouched(target));
}

TEST_F(Adapter, SaysThatWholeMessagesLandInOrderOnlyIfTheyDo) {
  // Only the end of a message is ordered, which is less than the query would promise.
  const Pair pair(device);
  for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
    EXPECT_EQ(ibv_query_qp_data_in_order(pair.b.qp, opcode, 0), 0);
  }
}

}  // namespace
}  // namespace verbatim::test
