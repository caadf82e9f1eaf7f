#include "fuzz/fuzz.h"
#include "ib/global_header.h"

namespace verbatim::fuzz {

std::vector<std::string> seeds() {
  const Gid link_local = Gid::with_prefix(0xfe80'0000'0000'0000, Guid{0x1234});
  const GlobalHeader ipv6{link_local, link_local, 0xabcde, 3, 64};
  const GlobalHeader ipv4{Gid::from_ipv4(0x0a000001), Gid::from_ipv4(0x0a000002), 0, 3, 64};
  return {bytes_of(ipv6.encode(LinkLayer::kInfiniBand, 100)),
          bytes_of(ipv6.encode(LinkLayer::kRoce, 100)),
          bytes_of(ipv4.encode(LinkLayer::kRoce, 100))};
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto bytes = value_from<GlobalHeaderBytes>(data, size);
  for (const LinkLayer link : {LinkLayer::kInfiniBand, LinkLayer::kRoce}) {
    std::optional<GlobalHeader> header = GlobalHeader::decode(link, bytes);
    check(header || (bytes[0] >> 4) != std::byte{6}, "every version 6 header decodes");
    if (!header) continue;
    if (link == LinkLayer::kRoce && header->destination.is_ipv4()) {
      // This is sent as IPv4, which has room for neither of these.
      header->flow_label = 0;
      header->source = Gid::from_ipv4(header->source.ipv4());
    }
    check(GlobalHeader::decode(link, header->encode(link, 64)) == header,
          "a header survives being encoded again");
  }
  return 0;
}

}  // namespace verbatim::fuzz
