#pragma once

#include "link/circuit.h"
#include "link/send_engine.h"

/// The express lanes, for a request with one scatter entry. Each attempt returns false, with
/// nothing changed, if the request needs the full lane.
namespace verbatim::link {

/// A Write, a Read or an atomic: two translations and a copy.
template <class Lane>
bool access_memory(Lane& pipeline, Circuit& circuit, const nic::WorkRequest& request,
                   const ibv_sge& sge) {
  using enum nic::Verdict;
  constexpr Opcode kOpcode = Lane::opcode({});
  const Circuit::Terms& terms = circuit.terms();
  if (UNLIKELY(!is_in(kOpcode, terms.permitted))) return false;
  nic::DomainId pd = terms.remote_pd;
  if (UNLIKELY(Lane::is_xrc(terms.transport))) {
    const auto srq = nic::find_xrc_srq(pipeline, circuit.receiver().context, request.target);
    if (!srq) return false;
    pd = srq->context.pd;
  }

  const auto order = [&] {
    return nic::AtomicOrder{kOpcode,         pd,          request.rkey, request.remote,
                            request.operand, request.swap};
  };
  if (kOpcode == Opcode::kRead) nic::order_read();
  nic::Piece remote;
  typename Lane::Buffer buffer;
  const nic::Verdict found =
      is_in(kOpcode, kAtomics)
          ? nic::locate(pipeline, {}, order(), remote)
          : nic::translate(
                pipeline,
                {{}, pd, request.rkey, request.remote, sge.length, nic::access_for(kOpcode)},
                remote);
  if (UNLIKELY(found != kDone ||
               nic::gather(pipeline, terms, request, {&sge, 1}, buffer) != kDone)) {
    return false;
  }

  std::byte* local = buffer.pieces()[0].mapped;
  if constexpr (kOpcode == Opcode::kWrite) {
    nic::copy_in_order(remote.mapped, local, sge.length);
    circuit.note_write(request.remote, remote.mapped);
  } else if constexpr (kOpcode == Opcode::kRead) {
    nic::copy_in_order(local, remote.mapped, sge.length);
  } else {
    const uint64_t original = nic::apply_atomically(order(), remote.mapped);
    std::memcpy(local, &original, sizeof original);
  }

  nic::QpBlock& sender = *terms.sender;
  const uint32_t packets = nic::packets_of(terms, request);
  const Psn next = sender.send.psn.load(std::memory_order_relaxed) + packets;
  terms.receiver->receive.psn.store(next, std::memory_order_relaxed);
  sender.send.psn.store(next, std::memory_order_relaxed);
  sender.flows()->count(is_in(kOpcode, kFetches), packets, sge.length);
  return nic::conclude(pipeline, circuit.sender(), request, kDone);
}

template <nic::Service kService, Opcode kOpcode>
bool attempt_on_circuit(nic::Nic& nic, nic::Reader& reader, Circuit& circuit,
                        const nic::WorkRequest& request, const ibv_sge& sge) {
  if (kOpcode == Opcode::kWrite) circuit.prepare_write(request.remote);
  nic::BasicPipeline<kService, kOpcode> pipeline(nic, reader);
  if (UNLIKELY(sge.length == 0 || !circuit.pin(pipeline))) return false;
  if constexpr (is_in(kOpcode, kConsumesReceive)) {
    const nic::QpView& qp = circuit.sender();
    const auto serve = [&](const nic::Message& message) {
      return nic::serve(pipeline, circuit.receiver(), message);
    };
    return nic::conclude(
        pipeline, qp, request,
        carry(pipeline, qp, request, {&sge, 1}, qp.context.path, *qp.block->flows(), serve));
  } else {
    return access_memory(pipeline, circuit, request, sge);
  }
}

template <Opcode kOpcode>
bool attempt_datagram(nic::Nic& nic, nic::Reader& reader, QpNumber number,
                      const nic::WorkRequest& request, const ibv_sge& sge) {
  nic::BasicPipeline<nic::Service::kDatagram, kOpcode> pipeline(nic, reader);
  const nic::Pinned<nic::QpView> qp = pipeline.qp(number);
  return LIKELY(qp && qp->express && qp->state() == IBV_QPS_RTS && qp->block->send.empty() &&
                sge.length != 0) &&
         nic::conclude(pipeline, *qp, request, transmit(pipeline, *qp, request, {&sge, 1}));
}

}  // namespace verbatim::link
