#include <gtest/gtest.h>

#include <numeric>
#include <random>
#include <thread>

#include "fabric/flow.h"
#include "subnet/administration.h"
#include "subnet/builder.h"
#include "subnet/carry.h"
#include "subnet/manager.h"
#include "unit/sparse.h"

namespace verbatim::subnet_test {

using fabric::Counter;
using fabric::HostId;
using fabric::PortId;

struct ManagedSubnet {
  explicit ManagedSubnet(const std::string& text) {
    subnet::build(net, subnet::parse_topology(text));
    manager.sweep();
  }

  void set_cut(PortId port, bool cut) {
    net[port].cut = cut;
    net.retrain(port);
    manager.sweep();
  }

  Sparse<fabric::Subnet> memory;
  fabric::Subnet& net = *memory;
  /// Here a QP's number is one more than its host's.
  subnet::Manager manager{net, Lid{1}, [](QpNumber qp) { return HostId(raw(qp) - 1); }};
};

constexpr uint32_t kSwitches = 12;

/// Switch n has host n on port 1, and up to four cables to any switches.
std::string random_mesh(std::mt19937& random) {
  std::vector<uint32_t> ends(4 * kSwitches);
  std::iota(ends.begin(), ends.end(), 0);
  std::ranges::shuffle(ends, random);
  ends.resize(2 * (random() % (2 * kSwitches)));
  std::ostringstream text;
  for (uint32_t n = 0; n < kSwitches; ++n) {
    text << "Ca 1 \"h" << n << "\"\nSwitch 5 \"" << n << "\"\n[1] \"h" << n << "\"[1]\n";
    for (size_t i = 0; i < ends.size(); i += 2) {
      if (ends[i] / 4 != n) continue;
      text << '[' << ends[i] % 4 + 2 << "] \"" << ends[i + 1] / 4 << "\"[" << ends[i + 1] % 4 + 2
           << "]\n";
    }
  }
  return text.str();
}

/// Between switches, by Floyd and Warshall. kSwitches stands for no way at all.
auto distances_in(const fabric::Subnet& net) {
  std::array<std::array<uint32_t, kSwitches>, kSwitches> hops;
  for (uint32_t n = 0; n < kSwitches; ++n) {
    hops[n].fill(kSwitches);
    for (int number = 2; number <= 5; ++number) {
      const fabric::Port& port = net[net.nodes()[2 * n + 1].port(number)];
      if (port.state == PortState::kActive) hops[n][net.node_of(port.peer).table] = 1;
    }
    hops[n][n] = 0;
  }
  for (uint32_t via = 0; via < kSwitches; ++via) {
    for (auto& from : hops) {
      for (uint32_t to = 0; to < kSwitches; ++to) {
        from[to] = std::min(from[to], from[via] + hops[via][to]);
      }
    }
  }
  return hops;
}

TEST(BuiltinManager, RoutesAnyMeshByTheFewestHopsAndFloodsOnlyMembers) {
  for (uint32_t seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    ManagedSubnet managed(random_mesh(random));
    fabric::Subnet& net = managed.net;
    const Gid gid{{0xff}};
    for (uint32_t host = 0; host < kSwitches; host += 2)
      net.join(gid, Lid{0xc005}, QpNumber{host + 1});
    managed.set_cut(net.nodes()[1].port(2 + random() % 4), true);
    const auto hops = distances_in(net);
    for (uint16_t from = 0; from < kSwitches; ++from) {
      const fabric::Flood flood(net, HostId{from}, net.groups[0], kDefaultPKey);
      for (uint16_t to = 0; to < kSwitches; ++to) {
        if (to == from) continue;
        const bool connected = hops[from][to] < kSwitches;
        const fabric::Route route =
            fabric::trace(net, net[HostId{from}].port, net[HostId{to}].lid, kDefaultPKey);
        ASSERT_EQ(route.arrives(), connected);
        ASSERT_EQ(route.length, connected ? hops[from][to] + 2 : 1);
        ASSERT_EQ(flood.reaches(HostId{to}), connected && to % 2 == 0);
      }
    }
  }
}

TEST(BuiltinManager, ReachesEachNamedHostAsItIsAdded) {
  const Sparse<fabric::Subnet> memory;
  fabric::Subnet& net = *memory;
  subnet::Manager manager(net, Lid{subnet::kMaxNamedHosts + 1}, {});
  for (uint16_t count = 1; count <= 500; ++count) {
    const HostId host = subnet::add_named_host(net, "h");
    manager.admit(host);
    ASSERT_EQ(net[host].lid, Lid{count});
    const HostId other{uint16_t(count / 3)};
    ASSERT_TRUE(fabric::trace(net, net[other].port, net[host].lid, kDefaultPKey).arrives());
    ASSERT_TRUE(fabric::trace(net, net[host].port, net[other].lid, kDefaultPKey).arrives());
  }
}

/// Hosts a and b have LIDs 1 and 2, and their switches two cables between them.
struct TwoSwitches : testing::Test, ManagedSubnet {
  TwoSwitches()
      : ManagedSubnet(
            "Ca 1 \"a\"\n[1] \"s\"[1]\nCa 1 \"b\"\n[1] \"t\"[1] # 4xQDR\n"
            "Switch 3 \"s\"\n[2] \"t\"[2]\n[3] \"t\"[3]\nSwitch 3 \"t\"\n") {}

  PortId trunk(uint8_t number) const { return net.nodes()[2].port(number); }

  template <class Record>
  std::pair<SaStatus, Record> ask(MadMethod method, SaAttribute attribute, uint64_t components,
                                  const Record& record) {
    MadPacket request{{{1, MadClass::kAdministration, 2, method, 0, 0, {}, raw(attribute)}},
                      {.lid = Lid{1}}};
    request.mad.write(SaHeader{.components = components}, SaHeader::kOffset);
    request.mad.write(record, SaHeader::kRecordOffset);
    const std::vector<std::byte> bytes = subnet::administer(net, memberships, request);
    Mad answer{};
    std::memcpy(&answer, bytes.data(), std::min(bytes.size(), sizeof answer));
    return {SaStatus{answer.header.status.get()}, answer.read<Record>(SaHeader::kRecordOffset)};
  }

  subnet::Memberships memberships{net};
};

TEST_F(TwoSwitches, DropsAPacketThatTheTablesSendInACircle) {
  net.set_exit(net.nodes()[3], Lid{2}, 2);
  EXPECT_EQ(fabric::trace(net, net[HostId{0}].port, Lid{2}, kDefaultPKey).fate,
            fabric::Fate::kUnroutable);
}

TEST_F(TwoSwitches, CountsEachPacketOnceOnItsOwnRouteWhileAnotherThreadFolds) {
  fabric::Flow flow{};
  std::array<uint64_t, 2> expected{};
  {
    const std::jthread folder([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) flow.fold(net);
    });
    for (uint32_t round = 0; round < 200'000; ++round) {
      net.set_exit(net.nodes()[2], Lid{2}, 2 + round % 2);
      flow.resolve(net, {HostId{0}, 0, Transport::kUc}, {Lid{2}}, {});
      flow.count(false, round % 7 + 1, 0);
      expected[round % 2] += round % 7 + 1;
    }
  }
  flow.fold(net);
  EXPECT_EQ(net[trunk(2)][Counter::kPacketsSent], expected[0]);
  EXPECT_EQ(net[trunk(3)][Counter::kPacketsSent], expected[1]);
  EXPECT_EQ(flow.totals().messages, 200'000);
}

TEST_F(TwoSwitches, GivesPathsAsNarrowAsTheirSlowestLinkOrAsAsked) {
  using enum PathRecord::Component;
  PathRecord asked{.destination_lid = Lid{2}, .source_lid = Lid{1}, .pkey = PKey{0x8005}};
  const auto path = [&](uint64_t components) {
    return ask(MadMethod::kGet, SaAttribute::kPath, kSourceLid | kDestinationLid | components,
               asked);
  };
  EXPECT_EQ(path(0).second.rate.value(), IBV_RATE_40_GBPS);
  EXPECT_EQ(path(kPKey).first, SaStatus::kNoRecords);
  asked.mtu = {Selected::kLess << 6 | IBV_MTU_2048};
  EXPECT_EQ(path(kMtu | kMtu / 2).second.mtu.value(), IBV_MTU_1024);
  asked.rate = {Selected::kLess << 6 | IBV_RATE_40_GBPS};
  EXPECT_EQ(path(kRate | kRate / 2).second.rate.value(), IBV_RATE_30_GBPS);
  asked.rate = {Selected::kGreater << 6 | IBV_RATE_40_GBPS};
  EXPECT_EQ(path(kRate | kRate / 2).first, SaStatus::kNoRecords);
}

TEST_F(TwoSwitches, KeepsAGroupFromItsFirstJoinToItsLastLeave) {
  using Record = MulticastMemberRecord;
  Record asked{.group_gid = {{0xff, 0x12}},
               .port_gid = net[HostId{0}].gids()[0],
               .qkey = QKey{7},
               .pkey = kDefaultPKey,
               .scope_and_state = Record::kFull};
  const auto change = [&](MadMethod method, uint64_t components) {
    return ask(method, SaAttribute::kMulticastMember, components, asked);
  };
  EXPECT_EQ(change(MadMethod::kSet, Record::kToJoin).first, SaStatus::kTooFewComponents);
  EXPECT_EQ(change(MadMethod::kSet, Record::kToCreate).second.lid, Lid{0xc001});
  asked.qkey = QKey{8};
  EXPECT_EQ(change(MadMethod::kSet, Record::kToCreate).first, SaStatus::kInvalidRequest);
  EXPECT_EQ(change(MadMethod::kSet, Record::kToJoin).second.qkey, QKey{7});

  const subnet::Memberships::Member process{HostId{1}, fabric::ProcessId{9}};
  memberships.join(process, asked, Record::kFull);
  EXPECT_EQ(change(kSaDelete, Record::kToJoin).first, SaStatus::kSuccess);
  EXPECT_EQ(change(kSaDelete, Record::kToJoin).first, SaStatus::kInvalidRequest);
  EXPECT_EQ(change(MadMethod::kGet, Record::kGroupGid).first, SaStatus::kSuccess);
  memberships.remove(process.process);
  EXPECT_EQ(change(MadMethod::kGet, Record::kGroupGid).first, SaStatus::kNoRecords);

  asked.port_gid = net[HostId{1}].gids()[0];
  EXPECT_EQ(change(MadMethod::kSet, Record::kToCreate).first, SaStatus::kInvalidRequest);
}

TEST_F(TwoSwitches, LetsTheRequestThatMadeAGroupJoinIt) {
  using Record = MulticastMemberRecord;
  constexpr uint64_t kProxyJoin = 1 << 17;
  const auto join = [&](const Gid& group, uint8_t scope, uint64_t more) {
    const Record asked{.group_gid = group,
                       .port_gid = net[HostId{0}].gids()[0],
                       .lid = Lid{0xc123},
                       .pkey = kDefaultPKey,
                       .scope_and_state = uint8_t(scope << 4 | Record::kFull),
                       .reserved = {0x80}};
    const auto [status, record] =
        ask(MadMethod::kSet, SaAttribute::kMulticastMember, Record::kToCreate | more, asked);
    return std::tuple(status, record.scope_and_state >> 4, +record.group_gid.bytes[1]);
  };
  const std::tuple site_local(SaStatus::kSuccess, 5, 0x15);
  uint8_t number = 0;
  for (const uint64_t more : {0UL, +Record::kScope, +Record::kLid, kProxyJoin}) {
    const Gid group{{0xff, 0x15, ++number}};
    EXPECT_EQ(join(group, 5, more), site_local) << more;
    EXPECT_EQ(join(group, 5, more), site_local) << more;
  }
  EXPECT_EQ(join({}, 5, Record::kScope), site_local);
  EXPECT_EQ(join({}, 5, 0), std::tuple(SaStatus::kSuccess, 2, 0x12));
}

}  // namespace verbatim::subnet_test
