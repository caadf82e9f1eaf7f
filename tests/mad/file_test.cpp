// What one process sees of the umad file.

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <thread>

#include "mad/umad.h"

namespace verbatim::test {
namespace {

int errno_of(long result) { return result < 0 ? errno : 0; }

TEST(Registration, ADescriptorHas32Clients) {
  const Umad port;
  for (int id = 0; id < 32; ++id) ASSERT_EQ(port.add(), id);
  EXPECT_EQ(port.add(), -ENOMEM);
  EXPECT_EQ(umad_unregister(port.fd(), 5), 0);
  EXPECT_EQ(errno_of(umad_unregister(port.fd(), 5)), EINVAL);
  EXPECT_EQ(errno_of(umad_unregister(port.fd(), 32)), EINVAL);
  EXPECT_EQ(port.add(), 5);
}

TEST(Registration, WrongRequestsAreRefused) {
  const Umad port;
  for (const umad_reg_attr& request :
       std::initializer_list<umad_reg_attr>{{.mgmt_class = 0x50},
                                            {.mgmt_class = 0x09, .mgmt_class_version = 0x83},
                                            {.mgmt_class = 0x09, .rmpp_version = 1},
                                            {.mgmt_class = kClass, .oui = kOui, .rmpp_version = 2},
                                            {.flags = UMAD_USER_RMPP},
                                            {UMAD_CLASS_CM, 2, 0, {1U << UMAD_METHOD_SEND}}}) {
    EXPECT_EQ(port.add(request), -EINVAL) << int{request.mgmt_class};
  }
  std::array<uint8_t, 3> no_oui{};
  EXPECT_EQ(errno_of(umad_register_oui(port.fd(), kClass, 0, no_oui.data(), nullptr)), EINVAL);
  EXPECT_EQ(errno_of(ioctl(port.fd(), IB_USER_MAD_UNREGISTER_AGENT, nullptr)), EFAULT);
  EXPECT_EQ(errno_of(ioctl(port.fd(), _IO(0x1b, 9))), ENOTTY);
  EXPECT_EQ(port.add(), 0);
}

TEST(Registration, AMethodHasOneServer) {
  const Umad second;
  {
    const Umad first;
    ASSERT_EQ(first.add(kServesGet), 0);
    EXPECT_EQ(first.add(kServesGet), -EINVAL);
    EXPECT_EQ(second.add(kServesGet | kServesSet), -EINVAL);
    EXPECT_EQ(second.add(kServesSet), 0);
    EXPECT_EQ(second.add({kClass, 2, 0, {kServesGet}, kOui}), 1);
    EXPECT_EQ(second.add({kClass, 1, 0, {kServesGet}, kOui + 1}), 2);
  }
  EXPECT_EQ(second.add(kServesGet), 3);
}

TEST(Registration, NumbersAreNotReusedAtOnce) {
  const Umad port;
  const uint32_t first = port.number_of(port.add());
  umad_unregister(port.fd(), 0);
  EXPECT_EQ(port.number_of(port.add()), first + 1);
}

TEST(Roce, HasNoQp0AndNeedsAGrh) {
  const Umad port;
  EXPECT_EQ(port.add({UMAD_CLASS_SUBN_LID_ROUTED, 1}), -EPROTONOSUPPORT);
  EXPECT_EQ(port.send(port.add(), Buffer({.qpn = htobe32(1)}, kGet, 1)), -EINVAL);
  EXPECT_EQ(errno_of(open("/dev/infiniband/issm0", O_RDWR)), ENOENT);
}

TEST(Writing, WrongMessagesAreRefused) {
  const Umad port;
  const int plain = port.add(0, Umad::kNone);
  const int segmenting = port.add();
  const ib_mad_addr_t self = own_address();
  EXPECT_EQ(port.send(plain, Buffer(self, kGetResponse, 1, 35)), -EINVAL);
  EXPECT_EQ(port.send(plain, Buffer(self, kGetResponse, 1, 36)), 0);
  EXPECT_EQ(port.send(plain, Buffer(self, kGetResponse, 1, 257).rmpp()), -EINVAL);
  EXPECT_EQ(port.send(segmenting, Buffer(self, kGetResponse, 1, 257)), -EINVAL);
  EXPECT_EQ(port.send(2, Buffer(self, kGet, 1)), -EIO);
  EXPECT_EQ(port.send(32, Buffer(self, kGet, 1)), -EINVAL);
  Buffer without_rmpp(self, kGet, 1);
  without_rmpp.mad().mad_hdr.mgmt_class = 0x09;
  EXPECT_EQ(port.send(segmenting, without_rmpp), -EINVAL);
  Buffer no_such_gid(self, kGet, 1);
  no_such_gid.header().addr.grh_present = 1;
  no_such_gid.header().addr.gid_index = 200;
  EXPECT_NE(port.send(plain, no_such_gid), 0);
}

TEST(Writing, ATidIsUniqueOnItsDescriptor) {
  const Umad server;
  server.add(kServesGet);
  const Umad port;
  const int first = port.add();
  const int second = port.add();
  const ib_mad_addr_t self = own_address();
  ASSERT_EQ(port.send(first, Buffer(self, kGet, 1), kLongMs), 0);
  EXPECT_EQ(port.send(first, Buffer(self, kGet, 0x9'0000'0001)), -EINVAL);
  EXPECT_EQ(port.send(second, Buffer(self, kGet, 1)), 0);
  Buffer response = server.receive().response();
  ASSERT_EQ(server.send(0, response), 0);
  EXPECT_EQ(port.receive().header().agent_id, first);
  EXPECT_EQ(port.send(first, Buffer(self, kGet, 1)), 0);

  ASSERT_EQ(port.send(first, response, kLongMs), 0);
  EXPECT_EQ(port.send(first, response), -EINVAL);
  EXPECT_EQ(port.send(second, response), -EINVAL);
  EXPECT_EQ(server.send(0, response), 0);
  EXPECT_EQ(port.send(first, Buffer(self, kGet, 1)), 0);
}

TEST(Reading, AShortReadLosesNothing) {
  const Umad port;
  const int client = port.add(kServesSet);
  ASSERT_EQ(port.send(client, Buffer(own_address(), kSet, 1, 1000).rmpp()), 0);
  ASSERT_TRUE(is_readable(port.fd(), kPatience));
  Buffer buffer(1000);
  EXPECT_EQ(errno_of(read(port.fd(), &buffer.header(), 63)), EINVAL);
  EXPECT_EQ(errno_of(read(port.fd(), &buffer.header(), 64 + 255)), EINVAL);
  EXPECT_EQ(errno_of(read(port.fd(), &buffer.header(), 64 + 999)), ENOSPC);
  EXPECT_EQ(buffer.header().length, 64U + 1000);
  buffer.size() = 256;
  EXPECT_TRUE(buffer.has_pattern(256));
  EXPECT_TRUE(port.receive().has_pattern(1000));
  EXPECT_EQ(errno_of(read(port.fd(), &buffer.header(), 64 + 256)), EAGAIN);
  pollfd events{port.fd(), POLLIN | POLLOUT};
  ASSERT_EQ(poll(&events, 1, 0), 1);
  EXPECT_EQ(events.revents, POLLOUT);
}

TEST(Reading, ATimeoutComesAfterTheLastRetry) {
  const Umad server;
  server.add(kServesGet);
  const Umad port;
  port.add();
  const int client = port.add();
  const auto start = std::chrono::steady_clock::now();
  ASSERT_EQ(port.send(client, Buffer(own_address(), kGet, 5), 20, 2), 0);
  Buffer notice = port.receive();
  EXPECT_GE(std::chrono::steady_clock::now() - start, std::chrono::milliseconds(60));
  EXPECT_EQ(umad_status(&notice.header()), ETIMEDOUT);
  EXPECT_EQ(notice.header().agent_id, client);
  EXPECT_EQ(notice.header().addr.lid, own_address().lid);
  EXPECT_EQ(notice.size(), 24);
  for (int copy = 0; copy < 3; ++copy) EXPECT_EQ(server.receive().tid(), notice.tid());
  EXPECT_FALSE(is_readable(server.fd()));
}

TEST(Reading, WhatCannotArriveTimesOut) {
  const Umad port;
  const int client = port.add(kServesGet);
  std::array<Buffer, 3> requests;
  requests.fill(Buffer(own_address(), kGet, 1));
  requests[0].header().addr.pkey_index = 0xffff;
  requests[1].header().addr.qpn = 0;
  requests[2].mad().mad_hdr.base_version = 2;
  for (const Buffer& request : requests) {
    ASSERT_EQ(port.send(client, request, 5), 0);
    EXPECT_EQ(port.receive().header().status, ETIMEDOUT);
  }
}

TEST(Reading, ABlockingReadWaits) {
  const Umad port;
  const int client = port.add(kServesGet);
  fcntl(port.fd(), F_SETFL, 0);
  const std::jthread sender([&] { port.send(client, Buffer(own_address(), kGet, 1)); });
  Buffer buffer;
  EXPECT_EQ(read(port.fd(), &buffer.header(), 64 + 256), 64 + 256);
}

TEST(Reading, WithoutPKeyIndexesTheHeaderHas56Bytes) {
  const int fd = open("/dev/infiniband/umad0", O_RDWR);
  const int client = umad_register(fd, 0x09, 1, 0, nullptr);
  ASSERT_EQ(client, 0);
  EXPECT_EQ(errno_of(ioctl(fd, IB_USER_MAD_ENABLE_PKEY)), EINVAL);
  Buffer request(own_address(), kGet, 77);
  request.header().timeout_ms = kLongMs;
  std::array<uint8_t, 56 + 256> bytes{};
  std::memcpy(bytes.data(), &request.header(), 56);
  std::memcpy(&bytes[56], &request.mad(), 256);
  EXPECT_EQ(write(fd, bytes.data(), bytes.size()), 56 + 256);
  EXPECT_EQ(read(fd, bytes.data(), bytes.size()), 56 + 256);
  EXPECT_EQ(bytes[56 + 3], kGetResponse);
  EXPECT_EQ(bytes[56 + 15], 77);
  close(fd);
}

}  // namespace
}  // namespace verbatim::test
