#include "cm/memberships.h"

#include "cm/manager.h"

namespace verbatim::cm {

Gid group_gid(LinkLayer link, PortSpace space, PKey partition, const Address& group) {
  const auto& ip = group.ip.bytes;
  if (group.is_wildcard()) return {};
  // A manager gives the groups that it names this signature, and programs pass them on as IPv6.
  const bool assigned = ip[0] == 0xff && ip[2] == 0xa0 && ip[3] == 0x1b;
  if (link == LinkLayer::kRoce || group.family == Family::kIb || assigned) return group.ip;

  // RFC 4391's mapping. Outside IPoIB's own port space, Linux changes the signature.
  const bool ipv4 = group.ip.is_ipv4();
  Gid gid = ipv4 ? Gid::with_prefix(0, Guid{group.ip.ipv4() & 0x0fff'ffff}) : group.ip;
  const uint16_t pkey = raw(partition) | kFullMember;
  const Octets<6> head{0xff,
                       0x12,
                       uint8_t(ipv4 ? 0x40 : 0x60),
                       uint8_t(space == PortSpace::kUdp ? 0x01 : 0x1b),
                       uint8_t(pkey >> 8),
                       uint8_t(pkey)};
  std::copy(head.begin(), head.end(), gid.bytes.begin());
  return gid;
}

Handle Memberships::join(Identifier& id, const Address& group, bool send_only, uint64_t uid) {
  constexpr uint8_t kLinkLocalScope = 0x20;
  require(id.may_join(), "the id is not bound to a device, or has gone on to a route");
  require(id.type() == IBV_QPT_UD, "only a datagram id can join a group");
  const Adapter& adapter = manager_.adapter();
  require(group.ip.is_multicast() || (group.is_wildcard() && !adapter.is_roce()),
          "the address is not a multicast group's");
  const MulticastMemberRecord wanted{
      .group_gid = group_gid(adapter.link, id.binding().space, id.path().pkey, group),
      .port_gid = manager_.addresses().gid_of(manager_.host(), group),
      .qkey = Identifier::kDatagramQKey,
      .pkey = id.path().pkey,
      .scope_and_state =
          static_cast<uint8_t>(kLinkLocalScope | (send_only ? MulticastMemberRecord::kSendOnlyFull
                                                            : MulticastMemberRecord::kFull))};
  const Handle handle = manager_.new_handle();
  joins_[handle] = {id.handle(), uid};
  by_id_.emplace(id.handle(), handle);
  manager_.administration().join(
      wanted, [this, handle, port = wanted.port_gid](MulticastMemberRecord record, int error) {
        record.port_gid = port;
        answered(handle, record, error);
      });
  return handle;
}

void Memberships::answered(Handle handle, const MulticastMemberRecord& record, int error) {
  const auto found = joins_.find(handle);
  if (found == joins_.end()) {
    if (error == 0) manager_.administration().leave(record);
    return;
  }
  Identifier& id = *manager_.find(found->second.id);
  if (error != 0) return id.post({EventType::kMulticastError, -error}, handle);
  found->second.granted = record;
  const Adapter& adapter = manager_.adapter();
  const PathRecord path{.destination_gid = record.group_gid,
                        .source_gid = record.port_gid,
                        .destination_lid = record.lid,
                        .source_lid = Lid{adapter.host.lid},
                        .flow_label = record.level_and_flow,
                        .hop_limit = record.hop_limit,
                        .traffic_class = record.traffic_class,
                        .service_level = static_cast<uint16_t>(record.level_and_flow >> 20),
                        .rate = record.rate};
  id.post({.type = EventType::kMulticastJoin,
           .offer = {.qp = kMulticastQp, .qkey = record.qkey},
           .address = adapter.address_vector(path)},
          handle);
}

uint32_t Memberships::leave(const Channel& channel, Handle handle) {
  const auto found = joins_.find(handle);
  require(found != joins_.end(), "there is no such join", ENOENT);
  const Join join = found->second;
  manager_.get(channel, join.id).channel().events.take(join.id, handle);
  end(handle);
  return join.events_fetched;
}

void Memberships::leave_all(const Identifier& id) {
  auto next = by_id_.lower_bound({id.handle(), {}});
  while (next != by_id_.end() && next->first == id.handle()) end((next++)->second);
}

void Memberships::end(Handle handle) {
  const Join join = joins_.extract(handle).mapped();
  by_id_.erase({join.id, handle});
  if (join.granted) manager_.administration().leave(*join.granted);
}

uint64_t Memberships::note_fetched(Handle handle) {
  Join& join = joins_.at(handle);
  ++join.events_fetched;
  return join.uid;
}

}  // namespace verbatim::cm
