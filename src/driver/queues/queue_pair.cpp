#include "driver/queues/queue_pair.h"

#include "driver/queues/qp_attributes.h"
#include "driver/queues/qp_transitions.h"
#include "driver/queues/settling.h"
#include "nic/queues/flush.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

bool gives(const ibv_qp_init_attr_ex& attributes, uint32_t field) {
  return (attributes.comp_mask & field) != 0;
}

uint32_t creation_flags(const ibv_qp_init_attr_ex& attributes) {
  return gives(attributes, IBV_QP_INIT_ATTR_CREATE_FLAGS) ? attributes.create_flags : 0;
}

Transport transport_of(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return Transport::kRc;
    case IBV_QPT_UC: return Transport::kUc;
    case IBV_QPT_UD: return Transport::kUd;
    case IBV_QPT_XRC_SEND: return Transport::kXrcSend;
    case IBV_QPT_XRC_RECV: return Transport::kXrcReceive;
    case IBV_QPT_RAW_PACKET:
    case IBV_QPT_DRIVER: fail(EOPNOTSUPP, "the device has no such QPs");
  }
  fail(EINVAL, "the QP type is unknown");
}

/// The first ten operations have their opcodes' numbers in send_ops_flags.
uint64_t extended_operations(Transport transport) {
  const OpcodeSet opcodes = opcodes_of(transport);
  return (opcodes & (IBV_QP_EX_WITH_TSO - 1)) |
         (is_in(Opcode::kFlush, opcodes) ? kQpWithFlush | IBV_QP_EX_WITH_ATOMIC_WRITE : 0);
}

/// Sizes of queues that the QP does not have are ignored, and come back as zero.
ibv_qp_cap checked_sizes(const ibv_qp_init_attr_ex& attributes, Transport transport) {
  constexpr uint32_t kSupported = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
                                  IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  require((attributes.comp_mask & ~kSupported) == 0 &&
              (creation_flags(attributes) & ~IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) == 0,
          "comp_mask or create_flags asks for what the device does not have", EOPNOTSUPP);
  require(!gives(attributes, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
              (attributes.send_ops_flags & ~extended_operations(transport)) == 0,
          "send_ops_flags has an operation that this transport lacks", EOPNOTSUPP);
  if (transport == Transport::kXrcReceive) return {};
  ibv_qp_cap sizes = attributes.cap;
  if (attributes.srq != nullptr || transport == Transport::kXrcSend) {
    sizes.max_recv_wr = sizes.max_recv_sge = 0;
  }
  require(std::max(sizes.max_send_wr, sizes.max_recv_wr) <= limits::kQueueDepth,
          "a queue is deeper than max_qp_wr");
  require(std::max(sizes.max_send_sge, sizes.max_recv_sge) <= limits::kSges,
          "a scatter list is longer than max_sge");
  require(sizes.max_inline_data <= limits::kInlineBytes, "max_inline_data is over 1024");
  return sizes;
}

/// It goes on counting when the device is closed and opened again.
uint16_t next_ordinal() {
  static std::atomic<uint64_t> created{0};
  return std::min<uint64_t>(++created, UINT16_MAX);
}

}  // namespace

QueuePair::QueuePair(DeviceContext& device, ibv_qp_init_attr_ex& attributes)
    : ExtendedQp{},
      Object(kKind, &device),
      transport_(transport_of(attributes.qp_type)),
      extended_(gives(attributes, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)),
      signals_all_(attributes.sq_sig_all != 0),
      sizes_(checked_sizes(attributes, transport_)),
      published_(*this),
      sends_(driver(), published_.number(), transport_, sizes_, signals_all_),
      guard_(published_.lease().guard()) {
  qp_base.context = &device.context;
  qp_base.qp_context = attributes.qp_context;
  qp_base.handle = raw(subject());
  qp_base.qp_num = raw(published_.number());
  qp_base.qp_type = attributes.qp_type;

  nic::QpContext initial{};
  initial.blocks_own_multicast = creation_flags(attributes) != 0;
  Endpoint endpoint{number(), transport_, false, 0, &sends_, nullptr};
  CompletionQueue* send_cq = nullptr;
  CompletionQueue* receive_cq = nullptr;
  if (transport_ == Transport::kXrcReceive) {
    require(gives(attributes, IBV_QP_INIT_ATTR_XRCD), "an XRC receive QP needs an XRC domain");
    xrc_domain_ = &depend_on(find<XrcDomain>(attributes.xrcd));
    initial.xrc_domain = xrc_domain_->id();
    sizes_ = {};
  } else {
    require(gives(attributes, IBV_QP_INIT_ATTR_PD), "the QP needs a PD");
    Pd& domain = depend_on(find<Pd>(attributes.pd));
    qp_base.pd = &domain;
    initial.pd = initial.receive_pd = domain.id();
    send_cq = &depend_on(find<CompletionQueue>(qp_base.send_cq = attributes.send_cq));
  }
  if (transport_ != Transport::kXrcReceive && transport_ != Transport::kXrcSend) {
    receive_cq = &depend_on(find<CompletionQueue>(qp_base.recv_cq = attributes.recv_cq));
    if (attributes.srq != nullptr) {
      auto& srq = depend_on(find<SharedReceiveQueue>(qp_base.srq = attributes.srq));
      require(!srq.is_xrc(), "an XRC SRQ cannot be attached to a QP");
      initial.receive_pd = srq.domain();
      initial.srq_subject = srq.subject();
      endpoint.shares_receives = true;
      endpoint.receives = &srq.queue();
    } else {
      endpoint.receives =
          &receives_.emplace(driver(), subject(), sizes_.max_recv_wr, sizes_.max_recv_sge);
      sizes_.max_recv_wr = receives_->depth();
      sizes_.max_recv_sge = receives_->sges();
    }
  }
  driver().wire().admit(number(), transport_);
  write_attributes(driver(), attributes_, initial);
  initial.ordinal = next_ordinal();
  if (const auto seed = driver().seed())
    initial.seed = nic::Dice::seed_of_qp(*seed, initial.ordinal);
  published_.publish(initial, IBV_QPS_RESET, endpoint, send_cq, receive_cq);
  attributes.cap = sizes_;
}

QueuePair::~QueuePair() {
  try {
    while (!groups_.empty()) set_membership(groups_.back().first, groups_.back().second, false);
  } catch (const std::exception&) {
    // The groups have gone with the broker.
  }
  if (driver().seed()) sends_.resume();
  const Settling settled(driver(), published_.lease(), number());
  published_.withdraw();
}

void QueuePair::prepare_to_destroy() {
  const std::lock_guard lock(mutex_);
  require(groups_.empty(), "the QP is attached to a multicast group", EBUSY);
  // An opened handle may keep the QP, and holds the domain through a handle of its own.
  if (xrc_domain_ != nullptr) release(*std::exchange(xrc_domain_, nullptr));
}

[[gnu::flatten]] int QueuePair::post_receives(ibv_recv_wr* list, ibv_recv_wr** failed) {
  if (UNLIKELY(!receives_ || driver().inherited() ||
               guard_.live.load(std::memory_order_relaxed) == IBV_QPS_RESET)) {
    return report_post(refuse_receives(), list, failed);
  }
  const int error = receives_->post("post_recv", list, failed);
  // Either we see the error state here, or whoever flushes the queue sees these receives.
  driver().memory().coherence.order_as_reader();
  if (UNLIKELY(guard_.live.load(std::memory_order_relaxed) == IBV_QPS_ERR)) {
    flush_receives();
  }
  return error;
}

[[gnu::noinline, gnu::cold]] void QueuePair::flush_receives() {
  driver().with_qp(number(), [](nic::Pipeline& pipeline, const nic::QpView& qp) {
    if (qp.state() == IBV_QPS_ERR) nic::flush_receives(pipeline, qp);
  });
}

void QueuePair::modify(const ibv_qp_attr& given, int mask) {
  mask = without_ignored(transport_, mask);
  const std::lock_guard lock(mutex_);
  const bool names_state = (mask & IBV_QP_STATE) != 0;
  std::unique_lock no_posts(sends_.lock(), std::defer_lock);
  if (names_state && given.qp_state == IBV_QPS_RESET) no_posts.lock();
  // What was posted in the send queue error state must be flushed before that ends.
  // And no NIC is so late that it has not begun on a request by the end of a system call.
  if (published_.state() == IBV_QPS_SQE || driver().seed()) sends_.resume();
  const bool was_on_wire = published_.context().path.wire;
  // A disconnection comes through the broker, and must not overtake what is in our own socket.
  if (was_on_wire && names_state && given.qp_state == IBV_QPS_ERR) driver().wire().drain();
  const Settling settled(driver(), published_.lease(), number());

  ibv_qp_state from{};
  ibv_qp_state to{};
  published_.lease().change([&] {
    from = published_.state();
    to = names_state ? given.qp_state : from;
    check_transition(transport_, from, to, mask);
    require((mask & IBV_QP_CUR_STATE) == 0 || given.cur_qp_state == from,
            "the QP is not in cur_qp_state");
    enter(to, merge_attributes(driver(), attributes_, given, mask), mask);
  });
  if (no_posts) no_posts.unlock();
  if (names_state && to == IBV_QPS_RESET) published_.finish_reset();
  // The old connection's packets must not wait in the socket for a new one with the same PSNs.
  if (was_on_wire && to == IBV_QPS_RESET) driver().wire().drain();

  if (to == IBV_QPS_SQD && (mask & IBV_QP_EN_SQD_ASYNC_NOTIFY) != 0 &&
      given.en_sqd_async_notify != 0) {
    sends_.block().send.announces_drain = true;
    driver().with_qp(number(), [](nic::Pipeline& pipeline, const nic::QpView& qp) {
      link::announce_if_drained(pipeline.nic, qp);
    });
  }
  if (!sends_.block().send.empty()) sends_.resume();
  if (to == IBV_QPS_ERR) flush_receives();
  if (from != IBV_QPS_INIT || to != IBV_QPS_RTR) return;
  if (const nic::Path& path = published_.context().path; path.wire) {
    driver().wire().expect(path.header.destination);
  }
  driver().pages().share_new();
}

/// Needs a Clear.
void QueuePair::enter(ibv_qp_state state, const ibv_qp_attr& attributes, int mask) {
  // First, since it may fail.
  published_.context().wire =
      sends_.use_wire(state != IBV_QPS_RESET && leads_elsewhere(driver(), attributes));
  attributes_ = state == IBV_QPS_RESET ? ibv_qp_attr{} : attributes;
  if (state != IBV_QPS_SQD) sends_.block().send.announces_drain = false;
  write_attributes(driver(), attributes_, published_.context());
  sends_.block().for_each_flow([](fabric::Flow& flow) { flow.forget_route(); });
  if (state != published_.state()) sends_.block().receive.forget_stop();
  if (state == IBV_QPS_RESET) sends_.reset();
  if ((mask & IBV_QP_SQ_PSN) != 0) sends_.block().send.psn = Psn{attributes.sq_psn};
  if ((mask & IBV_QP_RQ_PSN) != 0) sends_.block().receive.psn = Psn{attributes.rq_psn};
  const nic::QpContext& now = published_.context();
  const QpNumber local_peer = now.path.wire ? QpNumber{} : now.peer;
  trace::emit_call(trace::QpModified{number(), local_peer, now.access, state, now.rnr_retries});
  published_.lease().guard().live = qp_base.state = state;
}

void QueuePair::query(ibv_qp_attr& attributes, ibv_qp_init_attr& creation) {
  const std::lock_guard lock(mutex_);
  attributes = attributes_;
  attributes.qp_state = attributes.cur_qp_state = qp_base.state = published_.state();
  attributes.sq_psn = raw(sends_.block().send.psn.load());
  attributes.rq_psn = raw(sends_.block().receive.psn.load());
  if (transport_ == Transport::kUd) attributes.path_mtu = IBV_MTU_4096;
  attributes.cap = sizes_;
  creation = {qp_base.qp_context, qp_base.send_cq,     qp_base.recv_cq, qp_base.srq, sizes_,
              qp_base.qp_type,    signals_all_ ? 1 : 0};
}

void QueuePair::set_membership(const Gid& gid, Lid lid, bool member) {
  const bool roce = driver().link() == LinkLayer::kRoce;
  require(transport_ == Transport::kUd, "only a UD QP can join a multicast group");
  require(gid.is_multicast() && (roce || is_multicast(lid)), "the address is not a multicast one");
  const std::pair group(gid, roce ? Lid{} : lid);
  const std::lock_guard lock(mutex_);
  groups_.reserve(groups_.size() + 1);
  driver().broker().ask(fabric::SetMembership{group.first, group.second, number(), member});
  std::erase(groups_, group);
  if (member) {
    groups_.push_back(group);
  } else {
    // This waits for senders that found the QP still a member.
    published_.lease().change([] {});
  }
}

}  // namespace verbatim::driver
