#include "driver/queues/opened_qp.h"

namespace verbatim::driver {

OpenedQp::OpenedQp(DeviceContext& device, const ibv_qp_open_attr& attributes)
    : ibv_qp{&device.context}, Object(kKind, &device) {
  constexpr uint32_t kNeeded = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
  require(attributes.comp_mask < IBV_QP_OPEN_ATTR_RESERVED, "comp_mask has unknown bits",
          EOPNOTSUPP);
  require((attributes.comp_mask & kNeeded) == kNeeded && attributes.qp_type == IBV_QPT_XRC_RECV,
          "opening needs the number and the domain of an XRC receive QP");
  const nic::DomainId domain = depend_on(find<XrcDomain>(attributes.xrcd)).id();
  bool in_domain = false;
  nic::Subject ours{};
  driver().with_qp(QpNumber{attributes.qp_num}, [&](nic::Pipeline&, const nic::QpView& qp) {
    in_domain = qp.context.transport == Transport::kXrcReceive && qp.context.xrc_domain == domain;
    state = qp.state();
    if (qp.context.owner == driver().self()) ours = qp.context.subject;
  });
  require(in_domain, "the XRC domain has no receive QP of that number");

  if ((attributes.comp_mask & IBV_QP_OPEN_ATTR_CONTEXT) != 0) qp_context = attributes.qp_context;
  handle = raw(subject());
  qp_num = attributes.qp_num;
  qp_type = IBV_QPT_XRC_RECV;
  local_ = std::static_pointer_cast<QueuePair>(Registry::instance().event_source(ours));
}

void OpenedQp::modify(const ibv_qp_attr& given, int mask) {
  require(local_ != nullptr, "only the process that created a QP can modify it", EOPNOTSUPP);
  local_->modify(given, mask);
  state = local_->qp_base.state;
}

void OpenedQp::query(ibv_qp_attr& attributes, ibv_qp_init_attr& creation) {
  attributes = {.qp_state = IBV_QPS_ERR};
  if (local_) {
    local_->query(attributes, creation);
  } else {
    driver().with_qp(QpNumber{qp_num}, [&](nic::Pipeline&, const nic::QpView& qp) {
      attributes.qp_state = qp.state();
      attributes.dest_qp_num = raw(qp.context.peer);
      attributes.qp_access_flags = qp.context.access;
      attributes.pkey_index = qp.context.pkey_index;
      attributes.max_dest_rd_atomic = qp.context.reads_accepted;
      attributes.min_rnr_timer = qp.context.rnr_timer;
      attributes.port_num = limits::kPort;
    });
  }
  state = attributes.cur_qp_state = attributes.qp_state;
  creation = {.qp_context = qp_context, .qp_type = qp_type};
}

}  // namespace verbatim::driver
