#include "subnet/administration.h"

#include "subnet/attributes.h"
#include "subnet/paths.h"

namespace verbatim::subnet {
namespace {

using fabric::PortId;

/// A table of more paths than this would hold up the broker for seconds.
constexpr size_t kMaxPaths = 1U << 20;

/// Each record, with the width in bits of each component that a query may give.
struct NodeRecord {
  static constexpr auto kWidths =
      std::to_array<uint16_t>({16, 16, 8, 8, 8, 8, 64, 64, 64, 16, 16, 32, 8, 24, 512});
  Big<Lid> lid;
  Big<uint16_t> reserved;
  NodeInfo info;
  NodeDescription description;
};
struct PortInfoRecord {
  static constexpr auto kWidths = std::to_array<uint16_t>(
      {16, 8, 8, 64, 64, 16, 16, 32, 16, 16, 8, 8, 8, 8, 4, 4, 4, 4, 2, 3, 3, 4, 4});
  static constexpr uint64_t kOptions = 1 << 2;
  static constexpr uint64_t kCapabilities = 1 << 7;
  Big<Lid> lid;
  uint8_t port;
  uint8_t options;
  PortInfo info;
};
struct SwitchInfoRecord {
  static constexpr auto kWidths = std::to_array<uint16_t>({16, 16, 16, 16, 16, 16});
  Big<Lid> lid;
  Big<uint16_t> reserved;
  SwitchInfo info;
};
struct LinearRecord {
  static constexpr auto kWidths = std::to_array<uint16_t>({16, 16});
  Big<Lid> lid;
  Big<uint16_t> block;
  Big<uint32_t> reserved;
  SmpData exits;
};
struct SmInfoRecord {
  static constexpr auto kWidths = std::to_array<uint16_t>({16, 16, 64, 64, 32, 4, 4});
  Big<Lid> lid;
  Big<uint16_t> reserved;
  SmInfo info;
};
struct LinkRecord {
  static constexpr auto kWidths = std::to_array<uint16_t>({16, 8, 8, 16});
  Big<Lid> lid;
  uint8_t port;
  uint8_t peer_port;
  Big<Lid> peer_lid;
};
struct PKeyRecord {
  static constexpr auto kWidths = std::to_array<uint16_t>({16, 16, 8});
  Big<Lid> lid;
  Big<uint16_t> block;
  uint8_t port;
  Big<uint32_t, 3> reserved;
  PKeyBlock keys;
};
constexpr auto kMemberWidths =
    std::to_array<uint16_t>({128, 128, 32, 16, 2, 6, 8, 16, 2, 6, 2, 6, 4, 20, 8, 4, 4, 1});

/// Whether two records agree in each of the components.
bool agree(const void* one, const void* other, std::span<const uint16_t> widths,
           uint64_t components) {
  const auto* a = static_cast<const uint8_t*>(one);
  const auto* b = static_cast<const uint8_t*>(other);
  size_t bit = 0;
  for (const uint16_t width : widths) {
    for (size_t i = bit; (components & 1) != 0 && i < bit + width; ++i) {
      if (((a[i / 8] ^ b[i / 8]) & 0x80 >> i % 8) != 0) return false;
    }
    bit += width;
    components >>= 1;
  }
  return true;
}

class Query {
 public:
  Query(const fabric::Subnet& subnet, Memberships& memberships, const MadPacket& request)
      : subnet_(subnet),
        memberships_(memberships),
        request_(request.mad),
        asker_(request.peer.lid),
        header_(request_.read<SaHeader>(SaHeader::kOffset)),
        components_(header_.components),
        answer_(kHeadersBytes) {}

  std::vector<std::byte> answer() && {
    const MadMethod method = request_.header.method;
    uint16_t status = serve();
    if (status == 0 && method == MadMethod::kGet && count_ != 1) {
      status = raw(count_ == 0 ? SaStatus::kNoRecords : SaStatus::kTooManyRecords);
    }
    if (status != 0) answer_.resize(kHeadersBytes);
    Mad head{request_.header};
    head.header.status = status;
    head.header.method =
        method == MadMethod::kSet ? MadMethod::kGetResponse : MadMethod(raw(method) | kResponseBit);
    head.write(SaHeader{0, uint16_t(stride_ / 8), 0, components_}, SaHeader::kOffset);
    std::memcpy(answer_.data(), &head, kHeadersBytes);
    return std::move(answer_);
  }

 private:
  static constexpr size_t kHeadersBytes = sizeof(MadHeader) + SaHeader::kRecordOffset;
  using Member = MulticastMemberRecord;

  uint16_t serve() {
    const MadMethod method = request_.header.method;
    const SaAttribute attribute{request_.header.attribute.get()};
    if (request_.header.class_version != kSaClassVersion) return raw(AgentStatus::kBadVersion);
    if (attribute == SaAttribute::kMulticastMember &&
        (method == MadMethod::kSet || method == kSaDelete)) {
      return raw(change_membership());
    }
    if (method != MadMethod::kGet && method != kSaGetTable) return raw(AgentStatus::kBadAttribute);
    // All other records begin with a port's LID.
    if (attribute != SaAttribute::kPath && attribute != SaAttribute::kMulticastMember) {
      ask_by_base_lid(0);
    }
    switch (attribute) {
      case SaAttribute::kClassPortInfo: describe_class(); break;
      case SaAttribute::kNode: list_nodes(); break;
      case SaAttribute::kPortInfo: list_ports(); break;
      case SaAttribute::kSwitchInfo: list_switches(); break;
      case SaAttribute::kLinearForwarding: list_tables(); break;
      case SaAttribute::kSmInfo:
        offer(SmInfoRecord{lid_of(subnet_.manager), 0, manager_info(subnet_)});
        break;
      case SaAttribute::kLink: list_links(); break;
      case SaAttribute::kPKeyTable: list_partitions(); break;
      case SaAttribute::kPath: list_paths(); break;
      case SaAttribute::kMulticastMember: list_members(); break;
      default: return raw(AgentStatus::kBadAttribute);
    }
    return raw(status_);
  }

  template <class Record>
  Record wanted() const {
    return request_.read<Record>(SaHeader::kRecordOffset);
  }
  bool gives(uint64_t component) const { return (components_ & component) != 0; }
  Lid lid_of(PortId port) const { return subnet_[subnet_.end_port(port)].lid(); }

  /// Any of a port's LIDs selects its records, which have the first.
  void ask_by_base_lid(size_t field) {
    const size_t offset = SaHeader::kRecordOffset + field;
    const Lid lid = request_.read<Big<Lid>>(offset);
    subnet_.for_each_end_port([&](PortId id) {
      if (subnet_[id].owns(lid)) request_.write(Big(subnet_[id].lid()), offset);
    });
  }

  template <class Record>
  void add(const Record& record) {
    stride_ = os::align_up(sizeof record, 8);
    answer_.resize(answer_.size() + stride_);
    std::memcpy(&answer_[answer_.size() - stride_], &record, sizeof record);
    ++count_;
  }

  /// Adds the record if it is what the request describes.
  template <class Record>
  void offer(const Record& record, uint64_t ignored = 0) {
    if (components_ >> Record::kWidths.size() != 0) status_ = SaStatus::kInvalidRequest;
    if (agree(&record, &request_.data[SaHeader::kRecordOffset], Record::kWidths,
              components_ & ~ignored)) {
      add(record);
    }
  }

  /// The SA has no record of an adapter whose link is down.
  template <class Visitor>
  void for_each_live_end(Visitor visit) const {
    subnet_.for_each_end_port([&](PortId id) {
      if (subnet_[id].state != PortState::kDown) visit(id);
    });
  }
  template <class Visitor>
  void for_each_port(Visitor visit) const {
    for_each_live_end([&](PortId end) {
      const fabric::Node& node = subnet_.node_of(end);
      if (!node.is_switch()) return visit(end);
      for (int number = 0; number <= node.port_count; ++number) visit(node.port(number));
    });
  }

  void describe_class() {
    constexpr uint16_t kHasMulticast = 1 << 9;
    constexpr uint16_t kMatchesCapabilityBits = 1 << 13;
    constexpr uint32_t kHasSendOnlyFullMembers = 1 << 12;
    add(ClassPortInfo{1, kSaClassVersion, uint16_t{kHasMulticast | kMatchesCapabilityBits},
                      kHasSendOnlyFullMembers << 5 | 16});
  }

  void list_nodes() {
    for_each_live_end([&](PortId id) {
      offer(NodeRecord{lid_of(id), 0, node_info(subnet_, id), subnet_.node_of(id).description});
    });
  }

  void list_ports() {
    const bool any_with_bits = request_.header.modifier >> 31 != 0;
    const uint32_t bits = wanted<PortInfoRecord>().info.capabilities;
    for_each_port([&](PortId id) {
      PortInfoRecord record{lid_of(id), subnet_[id].number, 0, port_info(subnet_, id, id)};
      record.info.key = 0;
      const bool has_bits = any_with_bits && (record.info.capabilities & bits) == bits;
      offer(record, PortInfoRecord::kOptions | (has_bits ? PortInfoRecord::kCapabilities : 0));
    });
  }

  void list_switches() {
    for (const fabric::Node& node : subnet_.nodes()) {
      if (node.is_switch()) offer(SwitchInfoRecord{lid_of(node.port(0)), 0, switch_info(node)});
    }
  }

  void list_tables() {
    for (const fabric::Node& node : subnet_.nodes()) {
      if (!node.is_switch()) continue;
      const Lid lid = lid_of(node.port(0));
      if (gives(1) && wanted<LinearRecord>().lid != lid) continue;
      const uint16_t last = raw(node.info.linear_top.get()) / fabric::Subnet::kLidsPerBlock;
      for (uint16_t block = 0; block <= last; ++block) {
        offer(LinearRecord{lid, block, 0, linear_block(subnet_, node, block)});
      }
    }
  }

  void list_links() {
    ask_by_base_lid(offsetof(LinkRecord, peer_lid));
    for_each_port([&](PortId id) {
      const fabric::Port& port = subnet_[id];
      if (port.peer == PortId{} || port.state == PortState::kDown) return;
      offer(LinkRecord{lid_of(id), port.number, subnet_[port.peer].number, lid_of(port.peer)});
    });
  }

  void list_partitions() {
    for_each_port([&](PortId id) {
      offer(PKeyRecord{lid_of(id), 0, subnet_[id].number, 0, pkey_block(subnet_[id])});
    });
  }

  /// Whether a value is as a request wants it. `size` orders the codes.
  bool satisfies(
      Selected has, Selected asked, uint64_t component,
      uint32_t (*size)(uint8_t) = [](uint8_t code) { return uint32_t{code}; }) const {
    if (!gives(component)) return true;
    const auto order = size(has.value()) <=> size(asked.value());
    switch (gives(component >> 1) ? asked.selector() : Selected::kExactly) {
      case Selected::kGreater: return order > 0;
      case Selected::kLess: return order < 0;
      case Selected::kExactly: return order == 0;
      default: return true;
    }
  }
  static uint32_t rate_of(uint8_t code) { return code < kPathRates.size() ? kPathRates[code] : 0; }

  template <class Record>
  bool satisfies_all(const Record& has) const {
    const auto asked = wanted<Record>();
    return satisfies(has.mtu, asked.mtu, Record::kMtu) &&
           satisfies(has.rate, asked.rate, Record::kRate, rate_of) &&
           satisfies(has.lifetime, asked.lifetime, Record::kLifetime);
  }

  /// A path or a new group can always have a smaller MTU or rate than the best.
  template <class Record>
  bool settle_for_less(Record& record) const {
    const auto asked = wanted<Record>();
    while (!satisfies(record.mtu, asked.mtu, Record::kMtu) && record.mtu.value() > IBV_MTU_256) {
      record.mtu = Selected::exactly(record.mtu.value() - 1);
    }
    const uint32_t best = rate_of(record.rate.value());
    uint32_t found = 0;
    for (const uint32_t rate : kPathRates) {
      const Selected code = Selected::exactly(path_rate_code(rate));
      if (rate > found && rate <= best && satisfies(code, asked.rate, Record::kRate, rate_of)) {
        found = rate;
        record.rate = code;
      }
    }
    return satisfies_all(record);
  }

  std::vector<PathEnd> ends(uint64_t by_gid, const Gid& gid, uint64_t by_lid, Lid lid) const {
    std::vector<PathEnd> found;
    for_each_live_end([&](PortId id) {
      const fabric::Port& port = subnet_[id];
      if ((gives(by_lid) && !port.owns(lid)) || (gives(by_gid) && port.gid() != gid)) return;
      found.push_back({id, gives(by_lid) ? lid : port.lid()});
    });
    return found;
  }

  void list_paths() {
    using enum PathRecord::Component;
    const auto asked = wanted<PathRecord>();
    const auto sources = ends(kSourceGid, asked.source_gid, kSourceLid, asked.source_lid);
    const auto destinations =
        ends(kDestinationGid, asked.destination_gid, kDestinationLid, asked.destination_lid);
    if (sources.size() * destinations.size() > kMaxPaths) {
      status_ = SaStatus::kNoResources;
      return;
    }
    const auto partition = gives(kPKey) ? std::optional<PKey>(asked.pkey) : std::nullopt;
    for (const PathEnd from : sources) {
      for (const PathEnd to : destinations) {
        std::optional<PathRecord> path = path_between(subnet_, from, to, partition);
        if (!path || !settle_for_less(*path)) continue;
        if (gives(kServiceId)) path->service_id = asked.service_id;
        if (gives(kFlowLabel)) path->flow_label = asked.flow_label;
        if (gives(kHopLimit)) path->hop_limit = asked.hop_limit;
        if (gives(kTrafficClass)) path->traffic_class = asked.traffic_class;
        if (gives(kServiceLevel)) path->service_level = asked.service_level & 0xf;
        add(*path);
      }
    }
  }

  bool describes(const Member& record, uint64_t ignored) const {
    // Each of the three values, and its selector below it.
    constexpr uint64_t kSelected = (Member::kMtu | Member::kRate | Member::kLifetime) / 2 * 3;
    const auto asked = wanted<Member>();
    return agree(&record, &asked, kMemberWidths,
                 components_ & ~(kSelected | Member::kPKey | ignored)) &&
           (!gives(Member::kPKey) || may_communicate(record.pkey, asked.pkey)) &&
           satisfies_all(record);
  }

  /// As with OpenSM, members are listed only for a request with a key, or one that names a port.
  void list_members() {
    for (const Member& record : memberships_.list(header_.key != 0 || gives(Member::kPortGid))) {
      if (describes(record, 0)) add(record);
    }
  }

  SaStatus change_membership() {
    const auto asked = wanted<Member>();
    const fabric::HostId host = subnet_.host_at(asker_, asked.port_gid);
    const uint64_t needed = Member::kToJoin & ~(asked.group_gid == Gid{} ? Member::kGroupGid : 0UL);
    if ((components_ & needed) != needed) return SaStatus::kTooFewComponents;
    if (host == fabric::kNoHost || asked.join_state() == 0) return SaStatus::kInvalidRequest;
    if (request_.header.method == MadMethod::kSet) return join(host, asked);
    const auto left = memberships_.leave({host}, asked.group_gid, asked.join_state());
    if (left) add(*left);
    return left ? SaStatus::kSuccess : SaStatus::kInvalidRequest;
  }

  SaStatus join(fabric::HostId host, const Member& asked) {
    Member group = Memberships::defaults_for(asked.group_gid, asked.qkey);
    if (const Member* existing = memberships_.find(asked.group_gid)) {
      group = *existing;
      // The SA chooses the LID, and a proxy is no property of a group.
      constexpr uint64_t kProxyJoin = Member::kJoinState << 1;
      if (!describes(group, Member::kToJoin | Member::kLid | kProxyJoin)) {
        return SaStatus::kInvalidRequest;
      }
    } else {
      if (((components_ | Member::kGroupGid) & Member::kToCreate) != Member::kToCreate) {
        return SaStatus::kTooFewComponents;
      }
      if (asked.group_gid != Gid{} && !asked.group_gid.is_multicast()) return SaStatus::kInvalidGid;
      group.pkey = PKey(raw(asked.pkey.get()) | kFullMember);
      group.traffic_class = asked.traffic_class;
      group.level_and_flow = asked.level_and_flow;
      if (gives(Member::kHopLimit)) group.hop_limit = asked.hop_limit;
      if (gives(Member::kScope)) group.scope_and_state = asked.scope_and_state & 0xf0;
      const bool may_create = (asked.join_state() & (Member::kFull | Member::kSendOnlyFull)) != 0;
      if (!may_create || !settle_for_less(group)) return SaStatus::kInvalidRequest;
    }
    if (subnet_.port_of(host).partitions_for(group.pkey) == 0) return SaStatus::kInvalidRequest;
    const auto joined = memberships_.join({host}, group, asked.join_state());
    if (joined) add(*joined);
    return joined ? SaStatus::kSuccess : SaStatus::kNoResources;
  }

  const fabric::Subnet& subnet_;
  Memberships& memberships_;
  Mad request_;
  Lid asker_;
  SaHeader header_;
  uint64_t components_;
  std::vector<std::byte> answer_;
  SaStatus status_ = SaStatus::kSuccess;
  size_t stride_ = 0;
  size_t count_ = 0;
};

}  // namespace

std::vector<std::byte> administer(const fabric::Subnet& subnet, Memberships& memberships,
                                  const MadPacket& request) {
  return Query(subnet, memberships, request).answer();
}

}  // namespace verbatim::subnet
