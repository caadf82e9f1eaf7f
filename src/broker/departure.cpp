#include "broker/departure.h"

#include "nic/queues/flush.h"

namespace verbatim::broker {

using nic::ContextId;
using nic::HostMemory;

bool Departure::advance() {
  if (!has_ended()) return false;
  // Its contexts do not wait for this: two may each have died inside a QP that the other held.
  const bool readers_released = release_readers();
  if (!release_contexts() || !readers_released) return false;
  erase_vacant_blocks();
  return true;
}

/// A program that closes our socket lives on, and its QPs with it.
bool Departure::has_ended() {
  fabric::Liveness& liveness = nic_.memory.processes[process_].liveness;
  const bool tracked = liveness.word != 0;
  if (tracked && liveness.alive()) return false;
  liveness.word = FUTEX_OWNER_DIED;
  return true;
}

bool Departure::release_readers() {
  bool done = true;
  for (nic::Reader& dead : nic_.memory.coherence.readers()) {
    if (dead.owner != process_) continue;
    for (auto& pin : dead.pins) {
      const ContextId id = pin.exchange({});
      if (id != ContextId{} && raw(id) < nic::kQpContexts && !owns(id)) disturbed_.push_back(id);
    }
    if (recover_claim(dead)) {
      nic_.memory.remove_reader(dead);
    } else {
      done = false;
    }
  }
  std::erase_if(disturbed_, [&](ContextId qp) { return look_after(qp); });
  return done && disturbed_.empty();
}

bool Departure::recover_claim(nic::Reader& dead) {
  if (dead.claim.ticket != 0 && !owns(nic::context_of(dead.claim.qp))) {
    nic::Pipeline pipeline(nic_, reader_);
    const nic::Pinned<nic::QpView> qp = pipeline.qp(dead.claim.qp);
    if (qp.busy) return false;
    if (qp && qp->receives) {
      if (const auto position = qp->receives.claimed_by(dead, nic_.memory.coherence)) {
        nic::recover_receive(pipeline, *qp, dead.claim.slot, *position);
      }
    }
  }
  nic::ReceiveRing::settle(dead);
  return true;
}

/// It may have died between a completion and its event, or between an error and the flush.
bool Departure::look_after(ContextId qp) {
  nic::Pipeline pipeline(nic_, reader_);
  const nic::Pinned<nic::QpView> view = nic_.qps.pin(pipeline.pass, qp);
  if (!view) return !view.busy;
  for (const nic::QpCq cq : {nic::QpCq::send(*view), nic::QpCq::receive(*view)}) {
    if (cq.place().entries != 0 && cq.ring().filled(cq.ring().header().head))
      nic::notify(nic_, cq, true);
  }
  watcher_.watch(view->context.number);
  return true;
}

bool Departure::owns(ContextId id) const {
  return nic_.memory.block_owners[raw(id) / HostMemory::kBlockContexts] == process_;
}

/// A Clear of all its contexts, some of which it may have died holding. Every version goes back to
/// zero, which no cached context has.
bool Departure::release_contexts() {
  HostMemory& memory = nic_.memory;
  const auto in_use = [&] {
    return memory.coherence.anyone_pins(nullptr, [&](ContextId id) { return owns(id); });
  };
  // While the contexts are held, peers wait instead of failing, so a stopped one must not be there.
  if (in_use()) return false;
  std::vector<uint32_t> blocks;
  for (uint32_t block = 0; block < HostMemory::kBlocks; ++block) {
    if (memory.block_owners[block] == process_) blocks.push_back(block);
  }
  if (blocks.empty()) return true;
  for (const uint32_t block : blocks) {
    for (nic::Guard& guard :
         std::span(memory.coherence.guards)
             .subspan(size_t{block} * HostMemory::kBlockContexts, HostMemory::kBlockContexts)) {
      guard.version |= nic::Guard::kHeld;
    }
  }
  memory.coherence.meet_readers();
  if (in_use()) return false;
  leave_groups();
  for (const uint32_t block : blocks) {
    memory.former_owners[block] = memory.processes[process_].identity.pid;
    memory.processes[process_].usage.clears += memory.coherence.clears[block].exchange(0);
    erase_block(block);
  }
  return true;
}

void Departure::leave_groups() {
  fabric::Subnet& subnet = nic_.memory.subnet;
  for (fabric::Group& group : std::span(subnet.groups).first(subnet.group_count)) {
    for (const QpNumber member : group.members) {
      if (member != QpNumber{} && owns(nic::context_of(member))) {
        subnet.leave(group.gid, group.lid, member);
      }
    }
  }
}

void Departure::erase_block(uint32_t block) {
  HostMemory& memory = nic_.memory;
  const auto erase = [&]<class Entry>(Entry& first) {
    const uint64_t offset = offset_of(&first);
    os::discard(memory_file_, {offset, offset + sizeof(Entry) * HostMemory::kBlockContexts});
  };
  const ContextId first{block * HostMemory::kBlockContexts};
  if (raw(first) < nic::kQpContexts) {
    erase(memory.qp_context(first));
  } else {
    erase(memory.memory_context(first));
    erase(memory.bindings(first));
  }
  erase(memory.coherence.guard(first));
  memory.block_owners[block] = {};
}

/// Survivors look up those who left earlier, and even a read gives a hole its page back.
void Departure::erase_vacant_blocks() {
  HostMemory& memory = nic_.memory;
  const uint64_t guards = offset_of(&memory.coherence.guards);
  const auto erase_if_vacant = [&](os::Range filled) {
    for (; !filled.empty(); filled.begin += os::kPageBytes) {
      const uint32_t block = (filled.begin - guards) / os::kPageBytes;
      fabric::ProcessId nobody{};
      if (memory.block_owners[block].compare_exchange_strong(nobody, nic_.self)) erase_block(block);
    }
    return true;
  };
  os::for_each_filled(memory_file_, {guards, guards + sizeof memory.coherence.guards},
                      erase_if_vacant);
}

uint64_t Departure::offset_of(const void* shared) const {
  return reinterpret_cast<uint64_t>(shared) - reinterpret_cast<uint64_t>(&nic_.memory);
}

}  // namespace verbatim::broker
