#include "link/circuit.h"

#include "nic/atomics.h"

namespace verbatim::link {
namespace {

OpcodeSet permitted(nic::Nic& nic, const nic::QpView& qp, const nic::QpView& peer) {
  using enum Opcode;
  OpcodeSet opcodes = 0;
  for (const Opcode opcode : {kWrite, kRead, kCompareSwap, kFetchAdd}) {
    if (nic::permits(peer.context, opcode)) opcodes |= set_of(opcode);
  }
  if (!nic::has_global_atomics(nic, peer)) opcodes &= ~kAtomics;
  return opcodes & opcodes_of(qp.context.transport);
}

}  // namespace

void Circuit::close(nic::Pipeline& pipeline, const nic::QpView& qp) {
  const nic::QpView* peer = pipeline.notes.served_by;
  const nic::QpContext& own = qp.context;
  if (peer == nullptr || peer->hostility != nullptr || !qp.express ||
      own.transport == Transport::kUd) {
    return;
  }
  nic::Nic& nic = pipeline.nic;
  const uint32_t epoch = qp.block->flows()->epoch();
  // Most requests in the full lane are there for what they are, and find the circuit as it should
  // be.
  if (epoch_ == epoch && nic.qps.is_current(sender_) && nic.qps.is_current(receiver_)) return;
  sender_ = nic.qps.bookmark(qp.id());
  receiver_ = nic.qps.bookmark(peer->id());
  liveness_ = peer->liveness;
  terms_ = {qp.block,      peer->block,  own.pd, peer->context.pd, permitted(nic, qp, *peer),
            own.transport, own.mtu_shift};
  epoch_ = sender_.value == &qp && receiver_.value == peer ? epoch : 0;
}

}  // namespace verbatim::link
