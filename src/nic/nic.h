#pragma once

#include <variant>

#include "nic/contexts/context_cache.h"
#include "nic/contexts/peers.h"
#include "nic/dma.h"

namespace verbatim::nic {

/// What a NIC may ask of a process's agent thread.
enum class AgentTask : uint32_t {
  kShareRegion,  ///< The subject is a ContextId.
  kRunAtomic,    ///< The subject is the QpNumber whose mailbox holds it.
  kPortEvent,    ///< The subject is an ibv_event_type, for each of its device contexts.
  kLookAround,   ///< Sent by the process itself: something about the agent's own life has changed.
};

/// One process's part of the NIC: its context caches, and its reach into other processes.
class Nic {
 public:
  Nic(HostMemory& host_memory, fabric::ProcessId process, BrokerPort& port);

  HostMemory& memory;
  const KeyCodec keys;
  const fabric::ProcessId self;
  BrokerPort& broker;
  Peers peers;
  ContextCache<QpView> qps;
  ContextCache<Region> regions;

  fabric::UsageCounters& usage_of(const QpContext& qp) { return memory.processes[qp.owner].usage; }
  void raise(const QpContext& qp, ibv_event_type type, Subject subject);
  void ask_agent(fabric::ProcessId process, AgentTask task, uint32_t subject);
  /// Has the broker look after a QP, unless it does already.
  void watch(const QpView& qp);
  /// Lets go of dead processes, and of more if we are over budget.
  void tidy();

 private:
  std::optional<QpView> fetch_qp(ContextId id);
  std::optional<Region> fetch_region(ContextId id);

  std::atomic<uint32_t> departures_seen_;
};

/// What a fault rule has the responder do instead of executing a message.
struct Sabotage {
  fabric::RuleId rule;
  Verdict verdict;
  /// Unless it is success, the receive that the message would have consumed ends with this.
  ibv_wc_status receive_status;
};

/// What the stages of the full lane tell each other about one attempt.
struct AttemptNotes {
  std::optional<Sabotage> sabotage;
  /// Left by the first stage that finds the attempt has failed.
  Cause cause;
  /// Unless it is zero, this chooses the order in which a message's bytes are copied.
  uint64_t byte_order = 0;
  /// The responder only checks this Read. Its bytes move later.
  bool defers_read = false;
  /// This request is passing a Read, so holding it back would be pointless.
  bool overtakes = false;
  /// The caller has other work, so an unreliable message does not wait for a slow link.
  bool hurried = false;
  /// The QP that has executed the message.
  const QpView* served_by = nullptr;
};

/// The transports that a lane is compiled for.
enum class Service : uint8_t { kAny, kRcOrUc, kDatagram };

/// One thread's trip through the NIC. The pipeline sees contexts through this alone.
///
/// The stages are written once, as templates. Pipeline is the full lane, which takes anything. An
/// express lane takes `kOnly` one opcode, with cache hits and one piece of mapped memory at each
/// end. Wherever the full lane would do more it answers "busy", with nothing changed, and the
/// request starts again there. With no calls left in it, a request stays in registers throughout.
template <Service kService = Service::kAny, Opcode... kOnly>
class BasicPipeline {
 public:
  static constexpr bool kExpress = sizeof...(kOnly) == 1;
  using Buffer = BasicBuffer<kExpress ? 1 : limits::kSges>;
  using Receive = BasicReceive<kExpress ? 1 : limits::kSges>;

  static constexpr Opcode opcode(const WorkRequest& request) {
    return std::array{kOnly..., request.opcode}[0];
  }
  static constexpr bool is_datagram(Transport transport, const WorkRequest& request) {
    return kService == Service::kAny ? verbatim::is_datagram(transport, opcode(request))
                                     : kService == Service::kDatagram;
  }
  static constexpr bool is_xrc(Transport transport) {
    return kService == Service::kAny &&
           (transport == Transport::kXrcSend || transport == Transport::kXrcReceive);
  }

  BasicPipeline(Nic& device, Reader& reader)
      : nic(device), pass(kExpress ? Pass(reader) : Pass(device.memory.coherence, reader)) {}

  ~BasicPipeline() {
    // Two QPs, two regions, and perhaps an XRC SRQ.
    if constexpr (kExpress) pass.template release_at_most<kService == Service::kAny ? 5 : 4>();
  }

  Pinned<QpView> qp(QpNumber number) {
    if (UNLIKELY(context_of(number) == ContextId{})) {
      return {};
    }
    const Pinned<QpView> found = pin(nic.qps, context_of(number));
    return UNLIKELY(found && found->context.number != number) ? Pinned<QpView>{} : found;
  }

  /// Finds the context in a key's place. The caller checks that the key is the context's.
  template <class Key>
  Pinned<Region> region(Key key) {
    const Pinned<Region> found = pin(nic.regions, nic.keys.context_of(key));
    return UNLIKELY(kExpress && found && found->bytes == nullptr) ? Pinned<Region>{nullptr, true}
                                                                  : found;
  }

  /// Runs a stage that only the full lane has.
  template <class Stage>
  auto detour(Stage stage) -> std::invoke_result_t<Stage, BasicPipeline<>&> {
    if constexpr (kExpress) {
      return Verdict::kBusy;
    } else {
      return stage(*this);
    }
  }

  Nic& nic;
  Pass pass;
  std::conditional_t<kExpress, std::monostate, AttemptNotes> notes;

 private:
  template <class Value>
  Pinned<Value> pin(ContextCache<Value>& cache, ContextId id) {
    if constexpr (kExpress) {
      const Value* hit = cache.pin_if_first(pass, id);
      return {hit, hit == nullptr};
    } else {
      return cache.pin(pass, id);
    }
  }
};

using Pipeline = BasicPipeline<>;

}  // namespace verbatim::nic
