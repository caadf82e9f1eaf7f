#include "ib/global_header.h"

#include <gtest/gtest.h>

#include <random>

namespace verbatim::global_header_test {

using Octets = std::array<uint8_t, 40>;

const GlobalHeader kIpv6{Gid::with_prefix(0xfe80'0000'0000'0000, Guid{0x0102}),
                         Gid::with_prefix(0xff12'0000'0000'0000, Guid{0x0304}), 0x12345, 0xab, 9};
const GlobalHeader kIpv4{Gid::from_ipv4(0xc0a80001), Gid::from_ipv4(0xc0a800c7), 0, 0, 64};

TEST(GlobalHeader, IsAGrhOnInfiniBandAndAnIpv6HeaderOnRoce) {
  Octets expected{0x6a, 0xb1, 0x23, 0x45, 1, 0, 0x1b, 9, 0xfe, 0x80};
  expected[22] = 1, expected[23] = 2, expected[24] = 0xff, expected[25] = 0x12;
  expected[38] = 3, expected[39] = 4;
  EXPECT_EQ(std::bit_cast<Octets>(kIpv6.encode(LinkLayer::kInfiniBand, 256)), expected);
  expected[5] = 8;   // The UDP header's length,
  expected[6] = 17;  // and its protocol number.
  EXPECT_EQ(std::bit_cast<Octets>(kIpv6.encode(LinkLayer::kRoce, 256)), expected);
}

TEST(GlobalHeader, PutsAnIpv4HeaderInTheLastTwentyBytes) {
  const std::array<uint8_t, 20> ip{0x45, 0,    0,   0x73, 0, 0, 0x40, 0,   64, 17,
                                   0xb8, 0x61, 192, 168,  0, 1, 192,  168, 0,  199};
  Octets expected{};
  std::copy(ip.begin(), ip.end(), expected.begin() + 20);
  EXPECT_EQ(std::bit_cast<Octets>(kIpv4.encode(LinkLayer::kRoce, 87)), expected);
}

TEST(GlobalHeader, IgnoresWhatPrecedesAnIpv4Header) {
  GlobalHeaderBytes bytes = kIpv4.encode(LinkLayer::kRoce, 87);
  std::fill_n(bytes.begin(), 20, std::byte{0x66});
  EXPECT_EQ(GlobalHeader::decode(LinkLayer::kRoce, bytes), kIpv4);
}

TEST(GlobalHeader, RefusesAnIpv4HeaderWithAnyBitWrongOrOnInfiniBand) {
  const GlobalHeaderBytes good = kIpv4.encode(LinkLayer::kRoce, 87);
  EXPECT_FALSE(GlobalHeader::decode(LinkLayer::kInfiniBand, good));
  for (size_t bit = 160; bit < 320; ++bit) {
    GlobalHeaderBytes bad = good;
    bad[bit / 8] ^= std::byte{1} << bit % 8;
    EXPECT_FALSE(GlobalHeader::decode(LinkLayer::kRoce, bad)) << "bit " << bit;
  }
}

TEST(GlobalHeader, DecodesWhatItEncodes) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    const bool ipv4 = round % 3 == 0;
    const LinkLayer link = round % 3 == 1 ? LinkLayer::kInfiniBand : LinkLayer::kRoce;
    const auto any_gid = [&] {
      return ipv4 ? Gid::from_ipv4(random()) : Gid::with_prefix(random(), Guid{random()});
    };
    const GlobalHeader header{any_gid(), any_gid(),
                              static_cast<uint32_t>(ipv4 ? 0 : random() % (1 << 20)),
                              static_cast<uint8_t>(random()), static_cast<uint8_t>(random())};
    ASSERT_EQ(GlobalHeader::decode(link, header.encode(link, random() % 4200)), header) << round;
  }
}

TEST(Gid, IsMulticastInEitherFamily) {
  EXPECT_TRUE(kIpv6.destination.is_multicast());
  EXPECT_FALSE(kIpv6.source.is_multicast());
  EXPECT_TRUE(Gid::from_ipv4(0xe0000001).is_multicast());
  EXPECT_FALSE(Gid::from_ipv4(0xf0000001).is_multicast());
  EXPECT_FALSE(Gid::with_prefix(0, Guid{0xe0000001}).is_multicast());
}

}  // namespace verbatim::global_header_test
