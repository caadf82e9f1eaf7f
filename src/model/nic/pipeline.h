#pragma once

#include "model/nic/lookups.h"

namespace verbatim::model {

/// Takes messages from a doorbell to a kCompletion event, on any of the adapters.
class Pipeline {
 public:
  Pipeline(const NicSpec& nic, Observer* observer);

  Calendar& calendar() { return calendar_; }
  Picoseconds now() const { return calendar_.now(); }

  /// Rings one doorbell, no earlier than `at`, for a message and those chained to it.
  void ring(Message& first, Picoseconds at);
  /// Handles events until one comes that is the host's: kCompletion or kWake.
  Event& run();

 private:
  /// What some bytes take of each resource, on any adapter.
  struct alignas(64) Cost {
    /// Payload moves through the pipeline one TLP at a time.
    int64_t steps;
    Picoseconds link;
    Pcie::Read read;
    Pcie::Write write;
  };

  template <Stage kStage>
  const Lookups<kStage>& lookups() const {
    return std::get<raw(kStage)>(lookups_);
  }

  void hear_doorbell(Message& first);
  void start_alone(Message& message);
  void ask_for_turn(Adapter& adapter);
  void take_turn(Adapter& adapter, bool wqe_came_along);
  Packet& cut_packet(QueuePair& qp);
  void admit(Packet& packet, Picoseconds now);

  void begin_serving(Packet& packet);
  void begin_responding(Packet& packet);
  template <Stage kStage>
  void gather_contexts(Packet& packet);
  template <Stage kStage>
  void answer_for_qpc(Packet& packet);
  template <ContextType kType>
  void answer(Packet& packet);
  template <ContextType kType>
  void resume_all(Asker& first, bool stale);
  template <Stage kStage, ContextType kType>
  void resume(Packet& packet, bool stale);
  template <Stage kStage>
  void pass_in_order(Packet& packet);
  template <Stage kStage>
  void release_overtakers(const Packet& gone);
  template <Stage kStage>
  void leave(Packet& packet);

  void issue(Packet& packet);
  void serve(Packet& packet);
  void serve_atomic(Packet& packet);
  void complete(Packet& packet);
  void transmit(Trip& trip, const Request& request, Adapter& from, Adapter& to,
                uint32_t payload) const;

  const NicSpec& nic_;
  Observer* observer_;
  const std::tuple<Lookups<Stage::kIssue>, Lookups<Stage::kServe>, Lookups<Stage::kRespond>>
      lookups_{{nic_, observer_}, {nic_, observer_}, {nic_, observer_}};
  Pool<Packet> packets_;

  const uint32_t mtu_ = nic_.link.mtu;
  const uint32_t per_turn_ = nic_.wqe.per_turn;
  const Picoseconds turn_ = from_ns(nic_.pipeline.turn_ns);
  const Picoseconds issue_ = from_ns(nic_.pipeline.issue_ns);
  const Picoseconds serve_ = from_ns(nic_.pipeline.serve_ns);
  const Picoseconds response_ = from_ns(nic_.pipeline.response_ns);
  const Picoseconds ack_ = from_ns(nic_.pipeline.ack_ns);
  const Picoseconds atomic_ = from_ns(nic_.atomics.step_ns);
  const Picoseconds qp_gap_ = from_ns(nic_.pipeline.qp_ns);
  const Picoseconds link_latency_ = from_ns(nic_.link.latency_ns);
  Calendar calendar_;
  /// By the bytes, for as many as a packet or a WQE has.
  std::array<Cost, std::max(NicSpec::kMaxMtu, kMaxInlineBytes + kWqeBlockBytes) + 1> costs_;
};

}  // namespace verbatim::model
