#pragma once

#include <shared_mutex>

#include "driver/agent.h"
#include "driver/context_pool.h"
#include "driver/queues/parked_qps.h"
#include "driver/queues/queue_heap.h"
#include "driver/regions/window_list.h"
#include "driver/wire_station.h"
#include "fabric/location.h"
#include "memory/shared_pages.h"

namespace verbatim::driver {

struct Endpoint;

/// A thread's place among the NIC's readers, and the driver that it is for.
struct ThreadReader {
  uint64_t driver = 0;
  nic::Reader* reader = nullptr;
  uint32_t polls = 0;
};
[[gnu::tls_model("initial-exec")]] inline constinit thread_local ThreadReader this_thread;

/// A process's attachment to its fabric, shared by all the objects that it creates.
class Driver : nic::BrokerPort {
 public:
  Driver(const fabric::Placement& placement, memory::RouteChoice routes,
         std::optional<uint64_t> seed);
  Driver(const Driver&) = delete;
  ~Driver() override;

  fabric::Connection& broker() { return broker_; }
  fabric::ProcessId self() const { return attachment_.process; }
  fabric::HostId host_id() const { return attachment_.host; }
  nic::HostMemory& memory() const { return *attachment_.memory.as<nic::HostMemory>(); }
  fabric::Host& host() const { return memory().subnet[host_id()]; }
  LinkLayer link() const { return memory().subnet.link; }

  /// Only the least forgiving NIC has one.
  std::optional<uint64_t> seed() const { return seed_; }
  /// A queue's depth, rounded up unless this is that NIC.
  uint32_t granted_depth(uint32_t asked) const {
    return asked == 0 || seed_ ? asked : std::bit_ceil(asked);
  }
  /// Carries out the requests that it has put off.
  void stop_being_late();

  nic::Nic& nic() { return nic_; }
  QueueHeap& heap() { return heap_; }
  ContextPool& qp_contexts() { return qp_contexts_; }
  ContextPool& memory_contexts() { return memory_contexts_; }
  memory::SharedPages& pages() { return *pages_; }
  os::MemoryMap maps() const { return os::MemoryMap(own_maps_.get()); }
  ParkedQps& parked() { return parked_; }
  WireStation& wire() { return wire_; }
  WindowList& windows() { return windows_; }
  /// Held exclusively to move a queue, and shared to write its place into a context or take it out.
  std::shared_mutex& placement() { return placement_; }
  /// Whose completions carry this id.
  Endpoint*& endpoint(nic::ContextId id) { return endpoints_.as<Endpoint*>()[raw(id)]; }
  fabric::Handle new_handle() { return fabric::Handle{next_handle_++}; }
  std::atomic<uint64_t>& device_memory_used() { return device_memory_used_; }

  /// This thread's reader. Null in a forked child, where none of this driver's memory is mapped.
  nic::Reader* reader() { return LIKELY(has_reader()) ? this_thread.reader : enrol_thread(); }
  bool has_reader() const { return this_thread.driver == serial_; }

  /// Does the work that waits for the program to poll. Returns false where reader() is null.
  bool attend() {
    nic::Reader* self = reader();
    if (UNLIKELY(self == nullptr)) return false;
    if (UNLIKELY(has_work())) catch_up(*self);
    return true;
  }
  bool needs_no_attention() const { return has_reader() && !has_work(); }

  /// Runs `use` on a QP's pinned view, waiting out any change. Returns false if it is absent.
  bool with_qp(QpNumber number, os::FunctionRef<void(nic::Pipeline&, const nic::QpView&)> use);

  Agent& agent() { return *agent_; }
  /// The MAD port belongs to a higher layer. `open` makes one if nothing holds the last.
  std::shared_ptr<void> management_port(os::FunctionRef<std::shared_ptr<void>()> open);

  bool inherited() const { return inherited_; }
  void disown_after_fork();
  void thread_left();
  void main_thread_left() { agent_->main_thread_left(); }
  void defer_sharing() { chores_ |= kSharing; }
  /// From now on each poll costs a system call, so this waits until there is another machine.
  void attend_wire() { chores_ |= kWire; }
  /// Raises an event of the device or its port on each context.
  void announce(ibv_event_type event);

 private:
  /// What polls have to do.
  enum Chore : uint8_t { kSharing = 1, kWire = 2 };
  struct Attachment {
    fabric::ProcessId process;
    fabric::HostId host;
    os::Mapping memory;
  };
  Attachment attach(const std::string& host);
  os::Fd offer(fabric::Handle handle, os::Fd descriptor);
  nic::Reader* enrol_thread();
  bool has_work() const { return parked_.any() || chores_.load(std::memory_order_relaxed) != 0; }
  void catch_up(nic::Reader& reader);
  void share_deferred();

  os::Fd fetch(fabric::ProcessId process, fabric::Handle handle) override;
  void watch(QpNumber qp) override { broker_.tell(fabric::Watch{qp}); }
  bool is_this_process() const override { return false; }
  void post_later(const fabric::PostEvent& event) override { broker_.tell(event); }
  void start_outage(const fabric::StartOutage& outage) override;
  int wire_socket(fabric::HostId /*host*/) override { return wire_.socket(); }
  void hold_packet(const fabric::HoldPacket& order, std::span<const std::byte> bytes) override {
    broker_.tell(order, bytes);
  }

  const uint64_t serial_;
  const std::optional<uint64_t> seed_;
  std::atomic<uint8_t> chores_{0};
  bool inherited_ = false;
  os::Mapping endpoints_;
  ParkedQps parked_;

  fabric::Connection broker_;
  Attachment attachment_;
  os::Fd file_;
  os::Fd own_memory_;
  os::Fd own_maps_;
  std::atomic<uint32_t> next_handle_{raw(fabric::Handle::kFirstFree)};
  std::atomic<uint64_t> device_memory_used_{0};
  nic::Nic nic_;
  QueueHeap heap_;
  ContextPool qp_contexts_;
  ContextPool memory_contexts_;
  memory::SharedPages::Owner pages_;
  WindowList windows_;
  WireStation wire_{*this};
  std::shared_mutex placement_;
  std::mutex management_mutex_;
  std::weak_ptr<void> management_port_;
  std::optional<Agent> agent_;
};

}  // namespace verbatim::driver
