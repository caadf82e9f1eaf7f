#pragma once

#include <array>
#include <optional>
#include <variant>

#include "fabric/fault_table.h"
#include "fabric/subnet.h"
#include "ib/cm_services.h"
#include "ib/mad_claim.h"
#include "ib/sa_records.h"
#include "os/memory_map.h"

/// What clients ask of the broker, or only tell it.
namespace verbatim::fabric {

/// A hash of the sources that define shared layouts. Builds that differ in it must not meet.
extern const uint64_t kBuildId;

/// What travels through the pipe of a completion channel, a device context or an agent.
struct Event {
  uint32_t type;
  uint32_t subject;
};

/// From `verbatim run`, with a pidfd: keep the fabric and this host while that process lives.
/// With no name it is the default host. The reply has the name of the host's folder.
struct Join {
  Name host;
  std::optional<LinkLayer> link;
  std::optional<AtomicLevel> atomics;
  AtomicLevel new_host_atomics = AtomicLevel::kGlobal;
  std::optional<Listening> listening;
};
/// After a Join that listens, with an unbound socket: open the host's port, unless it is open.
struct Listen {
  HostId host;
};
/// With an unbound socket. The reply has the one that this process's packets will come to.
struct OpenStation {};
/// With an unbound socket, which a process that has the address to itself may then read instead.
struct OpenShortcut {
  Gid peer;
};
/// The process has a new block of QP numbers.
struct SteerPackets {};
/// See Station::batches.
struct KeepsPolling {};
/// It came from the network to the process's own socket.
struct StrayMad {
  MadPacket packet;
};
/// With a packet's bytes. A fault rule wants it sent, or taken to its QP, at a later time.
struct HoldPacket {
  HostId host;
  bool incoming;
  /// It also waits for those before it, and has been counted in WirePort::in_line.
  bool in_line;
  os::Time due;
  GlobalHeader route;
};
/// From a process that opens the device. The reply has its ids and the fabric's shared memory.
struct Attach {
  Name folder;
  pid_t pid;
  Sessions sessions;
  Name program;
};
/// With a descriptor: hold it for my peers.
struct Offer {
  Handle handle;
};
struct Withdraw {
  Handle handle;
};
struct Fetch {
  ProcessId process;
  Handle handle;
};
/// This QP has work that its owner may never come back for.
struct Watch {
  QpNumber qp;
};
/// Write this event when the pipe has room.
struct PostEvent {
  ProcessId process;
  Handle pipe;
  Event event;
};
struct SetMembership {
  Gid gid;
  Lid lid;
  QpNumber qp;
  bool member;
};
/// The reply has the XRC domain that this host's processes share through a file.
struct OpenDomain {
  os::FileId file;
  bool create;
  bool exclusive;
};
struct CloseDomain {
  os::FileId file;
};
/// The reply has a socket that takes a subnet::Arrival and gives a MadPacket.
struct OpenMadLine {};
/// The reply has the client's number. It lasts no longer than the process's line.
struct AddMadClient {
  MadClaim claim;
};
struct RemoveMadClient {
  ClientNumber number;
};
/// Opening or closing issm.
struct HoldManagerRole {
  bool held;
};
/// For an id of the connection manager. The reply has the port, which is chosen if it is zero.
struct BindPort {
  uint32_t handle;
  cm::Binding binding;
};
/// Source ports for several outgoing connections, under handles that count up from this one.
struct LeasePorts {
  /// Zero where the host had no more.
  using Ports = std::array<uint16_t, 16>;
  uint32_t first_handle;
  cm::PortSpace space;
};
struct ListenOnPort {
  uint32_t handle;
  bool family_only;
};
struct ReleasePort {
  uint32_t handle;
};
/// The start or the end of a join that an external SA has been asked for.
struct HoldMembership {
  MulticastMemberRecord record;
  bool held;
};

/// From `verbatim fabric up`, with a memory file that holds the topology if there is one.
struct KeepFabric {
  LinkLayer link;
  bool external_manager;
};
struct EndFabric {};
struct SetLink {
  Name node;
  uint32_t port;
  bool up;
};
/// From a process whose SMP has changed an inhabited host's port or a LID that the built-in manager
/// routes, or made a link train again.
struct PortChanged {
  HostId host;
  bool reregister;
};
struct LinkChanged {
  PortId port;
};
/// Bring the counters of some neighbouring ports up to date.
struct CollectTraffic {
  PortId first;
  uint32_t count;
};
/// To the built-in SA. The reply to a join has the group.
struct JoinGroup {
  Gid group;
  QKey qkey;
  MulticastMemberRecord::JoinState state;
};
struct LeaveGroup {
  Gid group;
  MulticastMemberRecord::JoinState state;
};

/// The reply has the fabric's shared memory, for a command that only looks at it.
struct MapFabric {};
/// The rules that this connection adds from now on belong to the session, and end with it.
struct OpenSession {
  SessionId id;
  HostId host;
  bool logged;
};
struct EndSession {};
/// With a socket, for the packets of this connection's session: see Sighting. The capture lasts as
/// long as the connection, and the reply has its slot.
struct OpenCapture {};
/// The reply has the rule's id.
struct AddFault {
  FaultRule rule;
};
struct RemoveFault {
  RuleId rule;
};
/// A request has set off a rule that takes a port down or kills a device.
struct StartOutage {
  RuleId rule;
  HostId host;
};

/// Count what the processes of this connection's session do, until AskForTraffic.
struct OpenAccount {};
struct AskForTraffic {};
enum class Traffic : uint8_t {
  kNone,
  kOnlyObjects,  ///< QPs or regions were made, but no message was sent or executed.
  kSome,
};
/// The reply has a file with a nic::Snapshot.
struct TakeSnapshot {};
/// From a program that is about to open one of its host's counters in sysfs.
struct RefreshCounters {
  Name folder;
};

using Request =
    std::variant<Join, Attach, Offer, Withdraw, Fetch, Watch, PostEvent, SetMembership, OpenDomain,
                 CloseDomain, OpenMadLine, AddMadClient, RemoveMadClient, HoldManagerRole, BindPort,
                 LeasePorts, ListenOnPort, ReleasePort, HoldMembership, KeepFabric, EndFabric,
                 SetLink, PortChanged, LinkChanged, CollectTraffic, JoinGroup, LeaveGroup,
                 MapFabric, OpenSession, EndSession, OpenCapture, AddFault, RemoveFault,
                 StartOutage, OpenAccount, AskForTraffic, TakeSnapshot, RefreshCounters, Listen,
                 OpenStation, OpenShortcut, SteerPackets, KeepsPolling, StrayMad, HoldPacket>;

/// Every build starts both messages with its id, so any two can tell that they differ.
struct RequestMessage {
  uint64_t build = kBuildId;
  Request request;
  bool wants_reply;
};

/// Only the bytes that are used travel.
struct RequestWithBytes {
  RequestMessage message;
  std::array<std::byte, kMaxPacketBytes> bytes;
};

struct Reply {
  uint64_t build = kBuildId;
  int error = 0;
  ProcessId process{};
  HostId host{};
  uint32_t domain = 0;
  ClientNumber client{};
  uint16_t port = 0;
  RuleId rule{};
  uint8_t capture = 0;
  LeasePorts::Ports leased{};
  Traffic traffic{};
  Name folder{};
  MulticastMemberRecord group{};
  std::array<char, 200> cause{};
};

static_assert(std::is_trivially_copyable_v<RequestMessage>);

}  // namespace verbatim::fabric
