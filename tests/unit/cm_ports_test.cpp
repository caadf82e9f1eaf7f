#include "broker/management/cm_ports.h"

#include <gtest/gtest.h>

#include <set>

namespace verbatim::broker::cm_ports_test {

using cm::Address;
using cm::Family;
using fabric::HostId;
using fabric::ProcessId;

Address ipv4(uint32_t ip, uint16_t port = 80) { return {Family::kIpv4, Gid::from_ipv4(ip), port}; }
Address ipv6(uint64_t ip, uint16_t port = 80) {
  return {Family::kIpv6, Gid::with_prefix(0, Guid{ip}), port};
}

class CmPortTable : public testing::Test {
 protected:
  static Member on(uint16_t host) { return {ProcessId{100U + host}, HostId{host}}; }

  /// Gives the port, or minus the error.
  int bind(uint16_t host, const Address& address, bool reusable = false) {
    try {
      const cm::Binding binding{cm::PortSpace::kTcp, address, reusable, only(address)};
      return ports_.bind(on(host), {++last_handle_, binding});
    } catch (const Error& error) {
      return -error.code();
    }
  }
  void listen(uint16_t host, const Address& address) {
    ASSERT_GT(bind(host, address), 0);
    ports_.listen(on(host), {last_handle_, only(address)});
  }
  int host_for(const Address& address, uint16_t first = 0, uint16_t second = 0) const {
    const cm::Target target{cm::service_id(cm::PortSpace::kTcp, address.port), {}, address};
    const auto found = ports_.listener_for(target, HostId{first}, HostId{second});
    return found ? raw(found->host) : -1;
  }
  static bool only(const Address& address) { return address.family == Family::kIpv4; }

  std::set<ProcessId> dead_;
  CmPorts ports_{[this](ProcessId process) { return !dead_.contains(process); }};
  uint32_t last_handle_ = 0;
};

TEST_F(CmPortTable, ConflictsAreAsOnLinuxAndWithinOneHost) {
  EXPECT_EQ(bind(0, ipv4(1)), 80);
  EXPECT_EQ(bind(0, ipv4(1)), -EADDRINUSE);
  EXPECT_EQ(bind(0, ipv4(0)), -EADDRNOTAVAIL);
  EXPECT_EQ(bind(0, ipv6(0)), -EADDRNOTAVAIL);
  EXPECT_EQ(bind(0, ipv4(2)), 80);
  EXPECT_EQ(bind(0, ipv6(1)), 80);
  EXPECT_EQ(bind(1, ipv4(0)), 80);
  ports_.release_all(on(0).process);
  EXPECT_EQ(bind(0, ipv4(0)), 80);
  EXPECT_EQ(bind(1, ipv4(1)), -EADDRNOTAVAIL);
}

TEST_F(CmPortTable, ADeadHolderGivesWayBeforeItsLineHasClosed) {
  listen(0, ipv4(0));
  const Member heir{ProcessId{7}, HostId{0}};
  const fabric::BindPort request{1, {cm::PortSpace::kTcp, ipv4(0), false, true}};
  EXPECT_THROW(ports_.bind(heir, request), Error);
  dead_.insert(on(0).process);
  EXPECT_EQ(ports_.bind(heir, request), 80);
  EXPECT_EQ(host_for(ipv4(1)), -1);
}

TEST_F(CmPortTable, AReusedAddressCannotBeListenedOn) {
  EXPECT_EQ(bind(0, ipv4(1), true), 80);
  EXPECT_EQ(bind(0, ipv4(1), true), 80);
  EXPECT_THROW(ports_.listen(on(0), {1, true}), Error);
  ports_.release(on(0).process, 2);
  ports_.listen(on(0), {1, true});
  EXPECT_EQ(bind(0, ipv4(1), true), -EADDRINUSE);
}

TEST_F(CmPortTable, OnlyTheIpv6WildcardTakesBothFamilies) {
  listen(0, ipv4(0, 4));
  listen(0, ipv6(0, 6));
  listen(0, ipv4(1, 1));
  bind(0, ipv4(0, 9));
  EXPECT_EQ(host_for(ipv4(5, 4)), 0);
  EXPECT_EQ(host_for(ipv6(5, 4)), -1);
  EXPECT_EQ(host_for(ipv4(5, 6)), 0);
  EXPECT_EQ(host_for(ipv6(5, 6)), 0);
  EXPECT_EQ(host_for(ipv4(1, 1)), 0);
  EXPECT_EQ(host_for(ipv4(2, 1)), -1);
  EXPECT_EQ(host_for(ipv4(1, 9)), -1);
}

TEST_F(CmPortTable, ThePreferredHostsComeFirstAndThenTheLowest) {
  for (const uint16_t host : {7, 3, 5}) listen(host, ipv4(0));
  EXPECT_EQ(host_for(ipv4(1), 7, 5), 7);
  EXPECT_EQ(host_for(ipv4(1), 0, 5), 5);
  EXPECT_EQ(host_for(ipv4(1), 0, 6), 3);
}

TEST_F(CmPortTable, AChosenPortIsUniqueOnTheFabricUntilNoneIsLeft) {
  std::set<int> chosen;
  for (int i = 0; i < 28232; ++i) chosen.insert(bind(i % 3, ipv4(0, 0)));
  EXPECT_EQ(chosen.size(), 28232U);
  EXPECT_EQ(*chosen.begin(), 32768);
  EXPECT_EQ(*chosen.rbegin(), 60999);
  EXPECT_EQ(bind(0, ipv4(0, 0)), -EADDRNOTAVAIL);
}

TEST_F(CmPortTable, SourcePortsAreUniqueOnTheirHostAndBlockNoBind) {
  const auto lease = [&](uint16_t host) {
    return ports_.lease(on(host), {last_handle_ += 16, cm::PortSpace::kTcp});
  };
  std::multiset<int> leased;
  while (leased.size() < 28232) {
    for (const uint16_t port : lease(0)) leased.insert(port);
  }
  leased.erase(0);
  EXPECT_EQ(std::set(leased.begin(), leased.end()).size(), 28232U);
  EXPECT_THROW(lease(0), Error);
  EXPECT_NE(lease(1).back(), 0);
  last_handle_ += 16;
  EXPECT_EQ(bind(0, ipv4(0, 40000)), 40000);
}

}  // namespace verbatim::broker::cm_ports_test
