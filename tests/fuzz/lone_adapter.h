#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sanitizer/asan_interface.h>

#include "fuzz/fuzz.h"
#include "ib/icrc.h"
#include "link/send_engine.h"
#include "link/wire/connection.h"
#include "link/wire/reception.h"
#include "unit/sparse.h"

/// A listening adapter with no driver and no broker: a live QP of each kind, and guarded memory.
namespace verbatim::fuzz {

/// Memory in which only a few ranges may be touched. The rest is a secret.
class Arena {
 public:
  static constexpr os::Range kOpen{64, 3137};
  static constexpr os::Range kReadOnly{3200, 4001};
  static constexpr os::Range kWindow{4096, 4700};
  /// Each scatter list has one entry in either of a pair.
  static constexpr std::array<os::Range, 2> kReceives{{{4800, 4901}, {5000, 6501}}};
  static constexpr std::array<os::Range, 2> kRequests{{{6600, 6605}, {6704, 26'705}}};
  static constexpr os::Range kAll{0, 26'800};

  uint64_t address(uint64_t offset) const { return reinterpret_cast<uint64_t>(&bytes_[offset]); }

  void reset() {
    bytes_.fill(kSecret);
    ASAN_POISON_MEMORY_REGION(bytes_.data(), bytes_.size());
    open(kReadOnly, kConstant);
    for (const os::Range range : kWritable) open(range, 0);
  }

  void check_guards() {
    ASAN_UNPOISON_MEMORY_REGION(bytes_.data(), bytes_.size());
    check(std::memcmp(&bytes_[kReadOnly.begin], constants_.data(), kReadOnly.size()) == 0,
          "a read-only region stays as it is");
    open(kReadOnly, kSecret);
    for (const os::Range range : kWritable) open(range, kSecret);
    check(bytes_[0] == kSecret && std::memcmp(bytes_.data(), &bytes_[1], bytes_.size() - 1) == 0,
          "nothing is written outside a buffer");
  }

  static bool shows_secret(std::span<const std::byte> payload) {
    const std::string secret(8, char(kSecret));
    return std::string_view(reinterpret_cast<const char*>(payload.data()), payload.size())
               .find(secret) != std::string_view::npos;
  }

 private:
  static constexpr uint8_t kSecret = 0xa5;
  static constexpr uint8_t kConstant = 0x22;
  static constexpr std::array kWritable{kOpen,        kWindow,      kReceives[0],
                                        kReceives[1], kRequests[0], kRequests[1]};

  void open(os::Range range, uint8_t value) {
    ASAN_UNPOISON_MEMORY_REGION(&bytes_[range.begin], range.size());
    std::memset(&bytes_[range.begin], value, range.size());
  }

  alignas(os::kLineBytes) std::array<uint8_t, kAll.end> bytes_{};
  std::vector<uint8_t> constants_ = std::vector<uint8_t>(kReadOnly.size(), kConstant);
};

class LoneAdapter : nic::BrokerPort {
 public:
  enum Qp : uint8_t { kRc, kUc, kUd, kXrcSend, kXrcReceive, kSrq, kQps };
  enum Key : uint8_t { kOpen, kReadOnly, kWindow, kLocal, kOtherDomain, kKeys };
  static constexpr uint32_t kDepth = 16;
  static constexpr QKey kQKey{0x1111};

  struct Settings {
    uint32_t first_psn;
    uint8_t mtu;
    uint8_t reads;
    uint8_t rnr_retries;
    uint8_t hca_atomics;
  };

  LoneAdapter() {
    memory_->keys = nic::KeyCodec(0x9e37'79b9);
    memory_->coherence.readers_fence = true;
    for (const nic::ContextId id : {id_of(kRc), id_of(kOpen)}) {
      memory_->block_owners[raw(id) / nic::HostMemory::kBlockContexts] = kOwner;
    }
    fabric::Subnet& subnet = memory_->subnet;
    subnet.link = LinkLayer::kRoce;
    subnet.port_of(kHost).state = PortState::kActive;
    subnet[kHost].pkey_table[0] = kDefaultPKey;
    subnet[kHost].wire.at.address = address_;
    subnet[kHost].wire.buffer_bytes = 1 << 20;
    subnet[kHost].wire.sends_singly = true;
    nic_.emplace(*memory_, kOwner, port());
    reader_ = memory_->coherence.add_reader(kOwner);
    queues_ = nic_->peers.map(kOwner, {0, kQueueBytes});
    open_sockets();
  }

  static QpNumber number_of(Qp qp) { return QpNumber{raw(id_of(qp))}; }
  RKey key_of(Key key) const { return memory_->keys.make(id_of(key), 1); }
  nic::MemoryContext& region(Key key) { return memory_->memory_context(id_of(key)); }

  void reset(const Settings& settings) {
    arena.reset();
    memory_->subnet[kHost].atomics =
        settings.hca_atomics % 2 != 0 ? fabric::AtomicLevel::kHca : fabric::AtomicLevel::kGlobal;
    std::memset(queues_.get(), 0, std::exchange(used_, 0));
    for (uint8_t qp = 0; qp < kQps; ++qp) create(Qp(qp), settings);
    constexpr uint16_t kAny = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess | kAccessFlushGlobal;
    register_memory(kOpen, Arena::kOpen, kAny);
    register_memory(kReadOnly, Arena::kReadOnly, IBV_ACCESS_REMOTE_READ);
    register_memory(kWindow, Arena::kWindow, kRemoteAccess);
    register_memory(kLocal, Arena::kAll, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
    register_memory(kOtherDomain, Arena::kAll, kAny);
  }

  template <class Use>
  auto with(Qp qp, Use use) {
    nic::Pipeline pipeline(*nic_, *reader_);
    return use(*pipeline.qp(number_of(qp)));
  }

  /// The last `length` bytes of a pair of ranges, so that any byte too many is out of bounds.
  std::array<ibv_sge, 2> list_in(const std::array<os::Range, 2>& pair, uint32_t length) {
    const auto first = static_cast<uint32_t>(std::min<uint64_t>(length, pair[0].size()));
    const auto second = static_cast<uint32_t>(std::min<uint64_t>(length - first, pair[1].size()));
    const uint32_t key = raw(region(kLocal).lkey);
    return {{{arena.address(pair[0].end - first), first, key},
             {arena.address(pair[1].end - second), second, key}}};
  }

  void seal(std::span<std::byte> packet) const {
    write_icrc({address_, address_, source_port_}, packet);
  }
  void send(std::span<const std::byte> packet) {
    check(::send(stranger_.get(), packet.data(), packet.size(), 0) >= 0, "loopback works");
    pollfd arrival{socket_.get(), POLLIN, 0};
    poll(&arrival, 1, -1);
  }

  /// Does all that the packets and requests so far call for.
  void work() {
    const auto take_mad = [](const MadPacket&) {};
    while (link::wire::receive({*nic_, *reader_, inbox_, kHost, take_mad}, socket_.get(), station_,
                               os::Clock::now()) == link::wire::Reading::kSome) {
    }
    for (const Qp qp : {kRc, kUc, kXrcSend}) {
      link::resume(*nic_, *reader_, number_of(qp), kDepth, link::Occasion::kNeed);
    }
    check(reader_->pins[0] == nic::ContextId{}, "nothing stays pinned");
  }

  /// The next packet that the adapter has sent, if any.
  std::span<const std::byte> overhear() {
    return std::span(heard_).first(
        std::max(read(sent_[1].get(), heard_.data(), heard_.size()), 0L));
  }

  Arena arena;

 private:
  static constexpr fabric::ProcessId kOwner{1};
  static constexpr fabric::HostId kHost{};
  static constexpr nic::DomainId kPd{7};
  static constexpr uint64_t kQueueBytes = 1 << 20;
  static constexpr uint16_t kRemoteAccess =
      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;

  static nic::ContextId id_of(Qp qp) { return nic::ContextId{2U + qp}; }
  static nic::ContextId id_of(Key key) { return nic::ContextId{nic::kQpContexts + 1 + key}; }

  nic::BrokerPort& port() { return *this; }
  os::Fd fetch(fabric::ProcessId /*process*/, fabric::Handle handle) override {
    return handle == fabric::Handle::kFile ? file_.duplicate()
                                           : os::open_file("/dev/null", O_WRONLY);
  }
  void watch(QpNumber /*qp*/) override {}
  bool is_this_process() const override { return true; }
  void post_later(const fabric::PostEvent& /*event*/) override {}
  void start_outage(const fabric::StartOutage& /*outage*/) override {}
  int wire_socket(fabric::HostId /*host*/) override { return sent_[0].get(); }

  /// Packets come by UDP, to a free port of loopback. Those that leave go no further than a pair
  /// of local sockets, which ignore addresses.
  void open_sockets() {
    const auto bind_anywhere = [&](const os::Fd& socket) {
      auto address = link::wire::UdpAddress::of(address_, 0);
      address.ipv4.sin_port = 0;
      socklen_t size = address.size();
      checked(os::sys(SYS_bind, socket.get(), &address, size), "bind a socket");
      checked(os::sys(SYS_getsockname, socket.get(), &address, &size), "name a socket");
      return address;
    };
    const auto own = bind_anywhere(socket_);
    source_port_ = bind_anywhere(stranger_).port();
    checked(os::sys(SYS_connect, stranger_.get(), &own, own.size()), "connect a socket");
    std::array<int, 2> ends{};
    checked(os::sys(SYS_socketpair, AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()),
            "make sockets");
    sent_ = {os::Fd(ends[0]), os::Fd(ends[1])};
  }

  uint64_t allocate(uint64_t bytes) {
    return std::exchange(used_, os::align_up(used_ + bytes, os::kLineBytes));
  }

  void create(Qp qp, const Settings& settings) {
    using link::wire::Connection;
    const nic::ContextId id = id_of(qp);
    const nic::Clear clear(memory_->coherence, {&id, 1});
    nic::QpContext& context =
        memory_->qp_context(id) = {.number = number_of(qp),
                                   .peer = QpNumber{99},
                                   .pd = kPd,
                                   .access = kRemoteAccess | kAccessFlushGlobal,
                                   .transport = Transport(raw(Transport::kRc) + qp),
                                   .mtu_shift = static_cast<uint8_t>(8 + settings.mtu % 5),
                                   .reads_accepted = 16,
                                   .qkey = kQKey,
                                   .rnr_retries = static_cast<uint8_t>(settings.rnr_retries % 8),
                                   .rnr_timer = 1,
                                   .reads_issued = static_cast<uint8_t>(16 - settings.reads % 17),
                                   .receive_pd = kPd,
                                   .owner = kOwner,
                                   .send_queue = {0, kDepth + 1, nic::SendRing::stride_for(2, 0)},
                                   .receive_queue = {0, kDepth, nic::ReceiveRing::stride_for(2)},
                                   .send_cq = {0, 2 * kDepth},
                                   .receive_cq = {0, 2 * kDepth}};
    context.block_offset = allocate(nic::QpBlock::bytes_for(context.transport));
    context.send_queue.offset = allocate(nic::SendRing::bytes_for(context.send_queue));
    context.receive_queue.offset = allocate(nic::ReceiveRing::bytes_for(context.receive_queue));
    if (qp == kXrcSend || qp == kXrcReceive) context.receive_queue = {};
    for (nic::CqPlace* cq : {&context.send_cq, &context.receive_cq}) {
      cq->offset = allocate(nic::CompletionRing::bytes_for(*cq));
    }
    if (qp != kUd && qp != kSrq) {
      context.path = {.global = true, .wire = true, .header = {address_, address_}};
      context.wire = {allocate(sizeof(Connection)), used_};
      std::construct_at(reinterpret_cast<Connection*>(queues_.get() + context.wire.begin));
    }
    auto& block = *reinterpret_cast<nic::QpBlock*>(queues_.get() + context.block_offset);
    block.send.psn = block.receive.psn = Psn{} + settings.first_psn;
    memory_->coherence.guard(id).live = IBV_QPS_RTS;
  }

  void register_memory(Key key, os::Range range, uint16_t access) {
    const nic::ContextId id = id_of(key);
    const nic::Clear clear(memory_->coherence, {&id, 1});
    region(key) = {
        .start = arena.address(range.begin),
        .length = range.size(),
        .pd = key == kOtherDomain ? nic::DomainId{8} : kPd,
        .lkey = nic::KeyCodec::lkey_for(key_of(key)),
        .rkey = key_of(key),
        .access = access,
        .kind = key == kWindow ? nic::MemoryKind::kWindowType2 : nic::MemoryKind::kRegion,
        .route = nic::Route::kMainStack,
        .location = arena.address(range.begin),
        .owner = kOwner,
        .bound_qp = number_of(kRc)};
    if (key == kWindow) memory_->rebind(memory_->coherence.guard(id), id_of(kLocal));
  }

  const Gid address_ = Gid::from_ipv4(INADDR_LOOPBACK);
  Sparse<nic::HostMemory> memory_;
  os::Fd file_ = os::create_memory_file("queues", kQueueBytes);
  std::optional<nic::Nic> nic_;
  nic::Reader* reader_ = nullptr;
  std::shared_ptr<std::byte> queues_;
  uint64_t used_ = 0;

  link::wire::Inbox inbox_;
  fabric::Station station_{};
  os::Fd socket_ = link::wire::open_socket(address_);
  os::Fd stranger_ = link::wire::open_socket(address_);
  uint16_t source_port_ = 0;
  std::array<os::Fd, 2> sent_;
  std::array<std::byte, 2 * kMaxPacketBytes> heard_{};
};

}  // namespace verbatim::fuzz
