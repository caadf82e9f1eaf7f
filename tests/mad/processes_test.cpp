// MADs between processes and hosts.

#include <fcntl.h>

#include <atomic>
#include <thread>

#include "mad/umad.h"

namespace verbatim::test {
namespace {

constexpr int kLargeSize = 4'000'001;
constexpr uint32_t kMany = 20'000;

/// Answers Get with one packet, and Set with a byte more than it brought.
void serve(const Channel& test) {
  const Umad port;
  const int client = port.add(kServesGet | kServesSet);
  test.send(own_address());
  for (auto count = test.receive<uint32_t>(); count > 0; --count) {
    Buffer request = port.receive();
    EXPECT_TRUE(request.has_pattern(request.size()));
    const bool single = request.mad().mad_hdr.method == kGet;
    must(-port.send(
        client, single ? request.response() : request.response(request.size() + 1).rmpp(), 0, 20));
  }
  test.meet();
}

class Server {
 public:
  Server(const char* options, uint32_t requests)
      : peer_(Peer::spawn(serve, options)), address_(peer_.receive<ib_mad_addr_t>()) {
    peer_.send(requests);
  }
  ~Server() { peer_.send('m'); }

  const ib_mad_addr_t& address() const { return address_; }

 private:
  Peer peer_;
  ib_mad_addr_t address_;
};

class Between : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(HostsAndProcesses, Between, testing::Values("--host other", ""));

TEST_P(Between, MegabytesGoBothWays) {
  const Server server(GetParam(), 1);
  const Umad port;
  const int client = port.add();
  ASSERT_EQ(port.send(client, Buffer(server.address(), kSet, 1, kLargeSize).rmpp(), kLongMs, 20),
            0);
  Buffer response = port.receive();
  EXPECT_TRUE(response.has_pattern(kLargeSize + 1));
  EXPECT_EQ(response.header().addr.lid, server.address().lid);
  EXPECT_EQ(response.header().addr.qpn, htobe32(1));
}

TEST_P(Between, ThousandsAreOutstandingAtOnce) {
  const Server server(GetParam(), kMany);
  const Umad port;
  const int client = port.add();
  for (uint32_t tid = 0; tid < kMany; ++tid) {
    ASSERT_EQ(port.send(client, Buffer(server.address(), kGet, tid), 4 * kLongMs), 0);
  }
  for (uint32_t tid = 0; tid < kMany; ++tid) {
    Buffer response = port.receive();
    ASSERT_EQ(static_cast<uint32_t>(response.tid()), tid);
    ASSERT_TRUE(response.has_pattern(256));
  }
}

TEST_P(Between, ThreadsWithOneTidEachGetTheirOwnAnswers) {
  constexpr int kThreads = 4;
  constexpr int kRounds = 50;
  const Server server(GetParam(), kThreads * kRounds);
  std::vector<std::jthread> threads(kThreads);
  for (int size = 1000; std::jthread & thread : threads) {
    thread = std::jthread([&, size = size += 1000] {
      for (int round = 0; round < kRounds; ++round) {
        const Umad port;
        port.send(port.add(), Buffer(server.address(), kSet, 1, size).rmpp(), kLongMs, 20);
        EXPECT_TRUE(port.receive().has_pattern(size + 1));
      }
    });
  }
}

TEST_P(Between, WhatNobodyClaimsIsUnsupported) {
  const Server server(GetParam(), 0);
  const Umad port;
  const int client = port.add();
  Buffer other_vendor = Buffer(server.address(), kSet, 1, 1000).rmpp();
  ++other_vendor.mad().oui[2];
  Buffer other_version(server.address(), kGet, 2);
  ++other_version.mad().mad_hdr.class_version;
  for (const Buffer& request : {other_vendor, other_version}) {
    ASSERT_EQ(port.send(client, request, kLongMs, 20), 0);
    Buffer answer = port.receive();
    EXPECT_EQ(answer.mad().mad_hdr.method, kGetResponse);
    EXPECT_EQ(be16toh(answer.mad().mad_hdr.status), UMAD_STATUS_ATTR_NOT_SUPPORTED);
  }
  port.send(client, Buffer(server.address(), UMAD_METHOD_SEND, 3), 20);
  EXPECT_EQ(port.receive().header().status, ETIMEDOUT);
}

TEST_P(Between, PathBitsBeyondTheLmcAreIgnored) {
  const Server server(GetParam(), 1);
  const Umad port;
  Buffer request(server.address(), kGet, 1);
  request.header().addr.path_bits = 5;
  ASSERT_EQ(port.send(port.add(), request, kLongMs), 0);
  EXPECT_TRUE(port.receive().has_pattern(256));
}

TEST(Death, FreesTheMethods) {
  const Umad port;
  for (int round = 0; round < 10; ++round) {
    Peer holder = Peer::spawn([](const Channel& test) {
      const Umad held;
      test.send(held.add(kServesGet));
      pause();
    });
    ASSERT_EQ(holder.receive<int>(), 0);
    EXPECT_EQ(port.add(kServesGet), -EINVAL);
    holder.kill();
    ASSERT_EQ(port.add(kServesGet), 0);
    umad_unregister(port.fd(), 0);
  }
}

TEST(Fork, LeavesTheParentsClientsAlone) {
  const Umad port;
  const int client = port.add(kServesGet);
  Peer::fork([&](const Channel& /*test*/) {
    close(port.fd());
    const Umad own;
    EXPECT_EQ(own.add(kServesGet), -EINVAL);
    own.send(own.add(), Buffer(own_address(), kGet, 9));
  });
  EXPECT_EQ(port.receive().header().agent_id, client);
}

TEST(Fork, AChildCannotTakeWhatWaitsForItsParent) {
  const Umad port;
  const int client = port.add(kServesGet);
  port.send(client, Buffer(own_address(), kGet, 9));
  ASSERT_TRUE(is_readable(port.fd(), kPatience));
  Peer::fork([&](const Channel& /*test*/) {
    Buffer buffer;
    EXPECT_EQ(umad_recv(port.fd(), &buffer.header(), &buffer.size(), 0), -EACCES);
  }).wait();
  ASSERT_TRUE(is_readable(port.fd()));
  EXPECT_EQ(port.receive().header().agent_id, client);
}

int open_issm(int flags) {
  std::array<char, 256> path{};
  must(-umad_get_issm_path("vbt0", 1, path.data(), path.size()));
  const int fd = open(path.data(), O_RDWR | flags);
  return fd < 0 ? -errno : fd;
}

bool says_it_has_a_manager() {
  umad_port_t port{};
  must(-umad_get_port("vbt0", 1, &port));
  umad_release_port(&port);
  return (be32toh(port.capmask) & IBV_PORT_SM) != 0;
}

void hold_issm(const Channel& test) {
  test.send(open_issm(O_NONBLOCK) >= 0);
  pause();
}

TEST(InfiniBand, IssmSetsTheCapabilityUntilItsHolderDies) {
  const Peer host = Peer::spawn(
      [](const Channel& /*test*/) {
        EXPECT_FALSE(says_it_has_a_manager());
        Peer holder = Peer::spawn(hold_issm);
        ASSERT_TRUE(holder.receive<bool>());
        EXPECT_TRUE(says_it_has_a_manager());
        holder.kill();
        EXPECT_TRUE(eventually([] { return !says_it_has_a_manager(); }));
      },
      "--host manager");
}

TEST(InfiniBand, IssmHasOneHolderOnEachHost) {
  Peer elsewhere = Peer::spawn(hold_issm, "--host other");
  Peer holder = Peer::spawn(hold_issm);
  ASSERT_TRUE(elsewhere.receive<bool>() && holder.receive<bool>());
  EXPECT_EQ(open_issm(O_NONBLOCK), -EAGAIN);
  std::atomic<int> fd = -1;
  std::jthread waiter([&] { fd = open_issm(0); });
  std::this_thread::sleep_for(std::chrono::milliseconds(30));
  EXPECT_EQ(fd, -1);
  holder.kill();
  waiter.join();
  ASSERT_GE(fd, 0);
  EXPECT_EQ(open_issm(O_NONBLOCK), -EAGAIN);
  close(fd);
  EXPECT_EQ(close(open_issm(O_NONBLOCK)), 0);
  elsewhere.kill();
}

std::string output_of(const std::string& command) {
  std::array<char, 4096> text{};
  FILE* pipe = popen(command.c_str(), "r");
  const size_t size = fread(text.data(), 1, text.size(), pipe);
  pclose(pipe);
  return {text.data(), size};
}

TEST(InfiniBand, IbpingIsAnsweredWhileItsServerLives) {
  Peer server = Peer::spawn(
      [](const Channel& test) {
        test.send(be16toh(own_address().lid));
        execl("/usr/sbin/ibping", "ibping", "-S", nullptr);
      },
      "--host other");
  const std::string ping =
      "/usr/sbin/ibping -f -c 100 -t 30000 " + std::to_string(server.receive<uint16_t>());
  const auto prints = [&](const char* text) {
    return output_of(ping).find(text) != std::string::npos;
  };
  EXPECT_TRUE(eventually([&] { return prints("100 packets transmitted, 100 received"); }));
  server.kill();
  EXPECT_TRUE(prints("100 packets transmitted, 0 received"));
}

}  // namespace
}  // namespace verbatim::test
