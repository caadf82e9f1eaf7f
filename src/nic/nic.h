#pragma once

#include "nic/context_cache.h"
#include "nic/peers.h"
#include "nic/views.h"

namespace verbatim::nic {

/// What a NIC may ask of a process's agent thread.
enum class AgentTask : uint32_t {
  kShareRegion,  ///< The subject is a ContextId.
  kRunAtomic,    ///< The subject is the QpNumber whose mailbox holds it.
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

/// One thread's trip through the NIC. The pipeline sees contexts through this alone.
class Pipeline {
 public:
  Pipeline(Nic& device, Reader& reader) : nic(device), pass(device.memory.coherence, reader) {}

  Pinned<QpView> qp(QpNumber number) {
    if (context_of(number) == ContextId{}) [[unlikely]]
      return {};
    const Pinned<QpView> found = nic.qps.pin(pass, context_of(number));
    return found && found->context.number != number ? Pinned<QpView>{} : found;
  }

  /// Finds the context in a key's place. The caller checks that the key is the context's.
  template <class Key>
  Pinned<Region> region(Key key) {
    return nic.regions.pin(pass, nic.keys.context_of(key));
  }

  Nic& nic;
  Pass pass;
};

}  // namespace verbatim::nic
