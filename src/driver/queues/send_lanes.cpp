// A send queue's ways into the express lanes: one for each opcode and kind of transport.

#include "driver/queues/operands.h"
#include "driver/queues/send_queue.h"
#include "link/express.h"

namespace verbatim::driver {

using nic::Service;

template <Service kService, Opcode kOpcode>
bool SendQueue::attempt(nic::Reader& reader, const nic::WorkRequest& request, const ibv_sge& sge) {
  if constexpr (kService == Service::kDatagram) {
    return link::attempt_datagram<kOpcode>(driver_.nic(), reader, number_, request, sge);
  } else {
    return link::attempt_on_circuit<kService, kOpcode>(driver_.nic(), reader, circuit_, request,
                                                       sge);
  }
}

template <Service kService, Opcode kOpcode>
[[gnu::flatten, gnu::noinline]] bool SendQueue::attempt_described(SendQueue& self,
                                                                  nic::Reader& reader,
                                                                  const nic::WorkRequest& request,
                                                                  ibv_sge sge) noexcept {
  if (request.length != sge.length) __builtin_unreachable();
  return self.attempt<kService, kOpcode>(reader, request, sge);
}

/// A lone request from the queue's own thread. A short one on RC or UC needs no call on its way,
/// and so stays in registers.
template <Service kService, Opcode kOpcode>
[[gnu::flatten, gnu::noinline]] int SendQueue::post_alone(SendQueue& self, ibv_send_wr* wr,
                                                          ibv_send_wr** failed) noexcept {
  if (UNLIKELY(wr->next != nullptr || wr->num_sge != 1 || wr->sg_list == nullptr)) {
    return self.post_list(wr, failed);
  }
  const ibv_sge sge = *wr->sg_list;
  if (kService == Service::kRcOrUc && UNLIKELY(sge.length - 1 >= nic::kOrderedBytes)) {
    return post_alone<Service::kAny, kOpcode>(self, wr, failed);
  }
  if (UNLIKELY(!self.driver_.has_reader() || !self.lock_.try_lock_biased())) {
    return self.post_list(wr, failed);
  }
  nic::WorkRequest request;
  self.start(request, kOpcode, wr->send_flags, 0);
  bool done = self.has_room(0) && self.measure(request, {&sge, 1}) == 0 &&
              describe_operands(request, *wr, kService == Service::kDatagram, {});
  if (LIKELY(done)) {
    // Only a success ends here, so an unsignaled request will have no completion.
    if (request.has(IBV_SEND_SIGNALED)) self.wr_ids_[request.slot & self.mask_] = wr->wr_id;
    nic::Reader& reader = *this_thread.reader;
    done = kService == Service::kAny
               ? attempt_described<kService, kOpcode>(self, reader, request, sge)
               : self.attempt<kService, kOpcode>(reader, request, sge);
  }
  if (LIKELY(done)) ++self.posted_;
  self.lock_.unlock_biased();
  return LIKELY(done) ? 0 : self.post_list(wr, failed);
}

template <Service kService, Opcode kOpcode>
constexpr SendQueue::Lane SendQueue::lane(bool traced) {
  Lane ways{
      [](SendQueue& self, ibv_send_wr* wr, ibv_send_wr** failed) noexcept {
        return self.post_list(wr, failed);
      },
      [](SendQueue&, nic::Reader&, const nic::WorkRequest&, ibv_sge) noexcept { return false; }};
  if constexpr (kService != Service::kDatagram || is_in(kOpcode, kPlainSends)) {
    if (!traced) ways.post = post_alone<kService, kOpcode>;
    // It may be long, and one copy of the code serves every connected transport.
    constexpr Service kWider = kService == Service::kRcOrUc ? Service::kAny : kService;
    ways.attempt = attempt_described<kWider, kOpcode>;
  }
  return ways;
}

const SendQueue::Lane* SendQueue::lanes_for(Transport transport) {
  constexpr auto kAll = []<size_t... kOpcodes>(std::index_sequence<kOpcodes...>, bool traced) {
    return std::array{std::array{lane<Service::kRcOrUc, Opcode(kOpcodes)>(traced)...},
                      std::array{lane<Service::kDatagram, Opcode(kOpcodes)>(traced)...},
                      std::array{lane<Service::kAny, Opcode(kOpcodes)>(traced)...}};
  };
  constexpr std::make_index_sequence<kExpressOpcodes> kOpcodes;
  static constexpr std::array kLanes = {kAll(kOpcodes, false), kAll(kOpcodes, true)};
  const int service = transport == Transport::kXrcSend ? 2 : transport == Transport::kUd ? 1 : 0;
  return kLanes[trace::active() ? 1 : 0][service].data();
}

}  // namespace verbatim::driver
