#include "fabric/flow.h"

namespace verbatim::fabric {

static_assert(sizeof(Flow) == 4 * os::kLineBytes);

void Flow::resolve(Subnet& subnet, Sender sender, Address address, const Gid& gid) {
  fold(subnet);
  // Read first, so that a change during the trace calls for another.
  const uint32_t epoch = subnet.epoch;
  const Port& port = subnet.port_of(sender.host);
  const PKey key = port.pkeys[sender.pkey_index];
  address_ = address;
  gid_ = gid;
  reach_ = {kNoHost, port.lid(address.path_bits), 0};
  way_ = {subnet[sender.host].port,
          uint8_t(header_bytes(address.global, sender.transport == Transport::kUd))};
  // A flood moves the counters itself.
  if (!is_multicast(address.lid)) way_.out = trace(subnet, way_.from, address.lid, key);

  const Port& end = subnet[way_.out.end];
  if (way_.out.arrives() && end.host != kNoHost &&
      (!address.global || subnet.has_gid(way_.out.end, gid))) {
    reach_.partitions = end.partitions_for(key);
    if (is_reliable(sender.transport) && reach_.partitions != 0) {
      const PKey answer = end.pkeys[std::countr_zero(reach_.partitions)];
      way_.back = trace(subnet, way_.out.end, reach_.source, answer);
    }
    if (way_.back.fate == Fate::kUnsent || (way_.back.arrives() && way_.back.end == way_.from)) {
      reach_.host = end.host;
    }
  }
  epoch_ = epoch;
  if (!subnet.flows_moved) subnet.flows_moved = true;
}

Flow::Totals Flow::fold(Subnet& subnet) {
  Totals claimed{};
  for (const bool fetch : {false, true}) {
    claimed.messages += fold(subnet, fetch, kMessages);
    fold(subnet, fetch, kPackets);
    claimed.bytes += fold(subnet, fetch, kBytes);
  }
  return claimed;
}

uint64_t Flow::fold(Subnet& subnet, bool fetch, Measure measure) {
  std::atomic<uint64_t>& mark = folded_[fetch ? 1 : 0][measure];
  uint64_t before = mark;
  uint64_t now = 0;
  Way way;
  do {
    now = sent_[fetch ? 1 : 0][measure];
    if (now == before) return 0;
    way = way_;
  } while (!mark.compare_exchange_strong(before, now));

  // Each message also has one packet against its payload: an ACK, or the request of a fetch.
  const uint64_t count = now - before;
  const Load load = measure == kBytes ? Load{0, count} : Load{count, count * way.header_bytes};
  if (fetch == (measure == kMessages)) {
    record(subnet, way.from, way.out, load);
  } else {
    record(subnet, way.out.end, way.back, load);
  }
  return count;
}

}  // namespace verbatim::fabric
