#include "ib/packet.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <set>

#include "ib/big_endian.h"
#include "ib/frame.h"

namespace verbatim::packet_test {

using Bytes = std::vector<std::byte>;

Bytes from_hex(std::string digits) {
  std::erase(digits, ' ');
  Bytes bytes;
  for (size_t i = 0; i < digits.size(); i += 2) {
    bytes.push_back(std::byte(std::stoi(digits.substr(i, 2), nullptr, 16)));
  }
  return bytes;
}

/// With zeros for its CRC.
Bytes written(const Packet& packet, std::span<const std::byte> payload = {}) {
  Bytes bytes(packet.total_bytes(payload.size()));
  std::copy(payload.begin(), payload.end(), packet.write(bytes.data(), payload.size()));
  return bytes;
}

Bytes random_bytes(std::mt19937& random, size_t count) {
  Bytes bytes(count);
  for (std::byte& byte : bytes) byte = std::byte(random());
  return bytes;
}

template <class Field>
Field field_at(std::span<const std::byte> bytes, size_t offset) {
  Field field;
  std::memcpy(&field, &bytes[offset], sizeof field);
  return field;
}

/// The IP packets of every file, which are pcap files of Ethernet frames.
std::vector<Bytes> soft_roce_packets() {
  constexpr size_t kFileHeader = 24;
  constexpr size_t kRecordHeader = 16;
  constexpr size_t kEthernetHeader = 14;
  std::vector<Bytes> packets;
  for (const auto& entry : std::filesystem::directory_iterator(RXE_CAPTURES)) {
    if (entry.path().extension() != ".pcap") continue;
    Bytes file(entry.file_size());
    std::ifstream(entry.path()).read(reinterpret_cast<char*>(file.data()), std::ssize(file));
    for (auto rest = std::span(file).subspan(kFileHeader); !rest.empty();) {
      const auto frame = rest.subspan(kRecordHeader, field_at<uint32_t>(rest, 8));
      packets.emplace_back(frame.begin() + kEthernetHeader, frame.end());
      rest = rest.subspan(kRecordHeader + frame.size());
    }
  }
  return packets;
}

Envelope guessing(Envelope envelope, uint16_t ip_id) {
  envelope.ip_id = ip_id;
  return envelope;
}

TEST(Packet, ReadsAndRewritesAllThatSoftRoceSent) {
  constexpr size_t kUdpChecksum = 26;
  constexpr size_t kBaseHeader = 28;
  const std::vector<Bytes> packets = soft_roce_packets();
  EXPECT_EQ(packets.size(), 139);
  for (const Bytes& ip : packets) {
    const Framing framing{.header = {Gid::from_ipv4(field_at<Big<uint32_t>>(ip, 12)),
                                     Gid::from_ipv4(field_at<Big<uint32_t>>(ip, 16)), 0,
                                     field_at<uint8_t>(ip, 1), field_at<uint8_t>(ip, 8)},
                          .source_port = field_at<Big<uint16_t>>(ip, 20)};
    const auto transport = std::span(ip).subspan(kBaseHeader);
    Envelope envelope = framing.envelope();
    envelope.ip_id = field_at<Big<uint16_t>>(ip, 4);
    EXPECT_EQ(solve_icrc(guessing(envelope, 0), transport), envelope.ip_id);

    const auto parsed = ParsedPacket::parse(transport);
    ASSERT_TRUE(parsed);
    Bytes again = written(*parsed, parsed->payload);
    // Soft-RoCE differs in not saying that its path has migrated, and in having no UDP checksum.
    again[1] &= ~std::byte{0x40};
    write_icrc(envelope, again);
    Bytes frame = roce_frame(framing, again);
    frame[kUdpChecksum] = frame[kUdpChecksum + 1] = {};
    EXPECT_EQ(frame, ip);
  }
}

TEST(Packet, LaysOutTheHeadersThatSoftRoceDidNotSend) {
  const auto expect = [](Transport transport, Opcode opcode, const std::string& code,
                         const std::string& extended, uint32_t immediate = 0x0a0b0c0d) {
    const Packet packet{.transport = transport,
                        .opcode = opcode,
                        .pkey = PKey{0x8001},
                        .destination = QpNumber{0x123456},
                        .psn = Psn{0xabcdef},
                        .source = QpNumber{0x654321},
                        .qkey = QKey{0x51525354},
                        .srq = QpNumber{0x777777},
                        .address = RemoteAddress{0x1112131415161718},
                        .rkey = RKey{0x21222324},
                        .length = 8,
                        .immediate = immediate,
                        .operand = 1,
                        .swap = 2};
    EXPECT_EQ(written(packet),
              from_hex(code + "40 8001 00123456 00abcdef" + extended + "00000000"));
  };
  const std::string place = "1112131415161718 21222324";
  using enum Opcode;
  expect(Transport::kRc, kSendWithInvalidate, "17", "0a0b0c0d");
  expect(Transport::kUc, kWriteWithImmediate, "2b", place + "00000008 0a0b0c0d",
         htobe32(0x0a0b0c0d));
  expect(Transport::kUd, kSendWithImmediate, "65", "51525354 00654321 0a0b0c0d",
         htobe32(0x0a0b0c0d));
  expect(Transport::kXrcSend, kCompareSwap, "b3",
         "00777777" + place + "0000000000000002 0000000000000001");
  expect(Transport::kRc, kFlush, "1c", "00000011" + place + "00000008",
         kFlushGlobal | kFlushWholeRegion << 8);
  expect(Transport::kRc, kAtomicWrite, "1d", place + "00000008");
}

TEST(Packet, WhateverParsesLiesInsideItsBytesAndSurvivesRewriting) {
  std::mt19937 random(1);
  std::set<std::byte> opcodes;
  for (int round = 0; round < 60'000; ++round) {
    Bytes bytes = random_bytes(random, round % 8 == 0 ? random() % 64 : 16 + random() % 10 * 4);
    if (bytes.size() > 1) bytes[1] &= std::byte(round % 2 == 0 ? 0xf0 : 0xc0);
    const auto parsed = ParsedPacket::parse(bytes);
    if (!parsed) continue;
    opcodes.insert(bytes[0]);
    ASSERT_EQ(parsed->payload.data(), &bytes[parsed->header_bytes()]);
    ASSERT_EQ(parsed->total_bytes(parsed->payload.size()), bytes.size());
    const Bytes again = written(*parsed, parsed->payload);
    ASSERT_EQ(again[0], bytes[0]);
    const auto reparsed = ParsedPacket::parse(again);
    ASSERT_TRUE(reparsed);
    ASSERT_EQ(written(*reparsed, reparsed->payload), again);
  }
  // RC and XRC have 25 each, UC 14 and UD 2.
  EXPECT_EQ(opcodes.size(), 66);
}

TEST(Packet, RefusesWrongLengthsAndVersions) {
  const Packet send{.transport = Transport::kRc, .opcode = Opcode::kSend};
  const Packet read{.transport = Transport::kRc, .opcode = Opcode::kRead};
  EXPECT_TRUE(ParsedPacket::parse(written(send, Bytes(limits::kMtuBytes))));
  EXPECT_FALSE(ParsedPacket::parse(written(send, Bytes(limits::kMtuBytes + 1))));
  EXPECT_FALSE(ParsedPacket::parse(written(read, Bytes(4))));
  Bytes bytes = written(read);
  for (size_t size = 0; size < bytes.size(); ++size) {
    EXPECT_FALSE(ParsedPacket::parse(std::span(bytes).first(size))) << size;
  }
  bytes[1] |= std::byte{1};
  EXPECT_FALSE(ParsedPacket::parse(bytes));
}

TEST(Packet, PsnsCompareAcrossTheirWrap) {
  EXPECT_EQ(Psn{1} - Psn{0xfffffe}, 3);
  EXPECT_EQ(Psn{0xfffffe} - Psn{1}, -3);
  EXPECT_EQ(Psn{0x7fffff} - Psn{0}, 0x7fffff);
  EXPECT_EQ(Psn{0x800000} - Psn{0}, -0x800000);
}

TEST(Icrc, GivesBackAnyIdAtEveryLength) {
  std::mt19937 random(2);
  Bytes bytes = random_bytes(random, kMaxPacketBytes);
  for (size_t size = kBaseHeaderBytes + kIcrcBytes; size <= bytes.size(); size += 4) {
    const Envelope envelope{Gid::from_ipv4(random()), Gid::from_ipv4(random()), uint16_t(random()),
                            uint16_t(random())};
    const auto packet = std::span(bytes).first(size);
    write_icrc(envelope, packet);
    ASSERT_EQ(solve_icrc(envelope, packet), envelope.ip_id) << size;
    ASSERT_EQ(solve_icrc(guessing(envelope, random()), packet), envelope.ip_id) << size;
  }
}

TEST(Icrc, NoticesEveryBitButTheCongestionByte) {
  std::mt19937 random(3);
  for (const Gid& address :
       {Gid::from_ipv4(0x0a000001), Gid::with_prefix(0xfd00ULL << 48, Guid{1})}) {
    const Envelope envelope{address, address};
    Bytes packet = random_bytes(random, 64);
    write_icrc(envelope, packet);
    for (size_t bit = 0; bit < 8 * packet.size(); ++bit) {
      Bytes damaged = packet;
      damaged[bit / 8] ^= std::byte(1 << bit % 8);
      EXPECT_EQ(solve_icrc(envelope, damaged) == 0, bit / 8 == 4) << bit;
    }
  }
}

TEST(Frame, HasInfiniBandsTwoCrcs) {
  const std::string write =
      "7012375c000e17d2 0a20248700 87b1b3000dec2a 01710a1c015d4002 38f27a05 0000000e"
      "bb884d85fd5cfba4728bc0690ed40000";
  Bytes frame = from_hex(write + "00000000 0000");
  write_link_crcs(frame);
  EXPECT_EQ(frame, from_hex(write + "9625b75a 45fa"));
}

TEST(Frame, KeepsItsInvariantCrcThroughARouter) {
  const Bytes packet = written({.transport = Transport::kUc, .destination = QpNumber{5}});
  const auto icrc = [&](const Framing& framing) {
    const Bytes frame = infiniband_frame(framing, packet);
    return field_at<uint32_t>(frame, frame.size() - 6);
  };
  const Gid gid = Gid::with_prefix(1, Guid{2});
  const uint32_t before = icrc({Lid{1}, Lid{2}, 3, true, {gid, gid, 4, 5, 6}});
  EXPECT_EQ(icrc({Lid{7}, Lid{8}, 9, true, {gid, gid, 0xfffff, 0xff, 10}}), before);
  EXPECT_NE(icrc({Lid{1}, Lid{2}, 3, true, {gid, {}, 4, 5, 6}}), before);
}

}  // namespace verbatim::packet_test
