// Queue pairs, and the classic way of posting to them.

#include "driver/queues/opened_qp.h"
#include "preload/verbs/operations.h"

namespace verbatim::preload {
namespace {

using driver::find;
using driver::Kind;
using driver::OpenedQp;
using driver::QueuePair;

Kind kind_of(const ibv_qp* qp) {
  return driver::Registry::instance().holds(Kind::kOpenedQp, qp) ? Kind::kOpenedQp : Kind::kQp;
}

template <class Action>
int with_either_kind(Verb verb, const ibv_qp* qp, Action action) {
  return error_number(verb, [=] {
    if (kind_of(qp) == Kind::kOpenedQp) return action(find<OpenedQp>(qp));
    action(find<QueuePair>(qp));
  });
}

ibv_qp* create_qp(driver::DeviceContext& device, ibv_qp_init_attr_ex& attributes) {
  auto& qp = create<QueuePair>(device, attributes);
  if (qp.is_extended()) add_work_request_operations(qp);
  return &qp.qp_base;
}

/// An XRC receive QP has no queues, and may be an OpenedQp.
bool has_queues(const ibv_qp* qp) { return qp->qp_type != IBV_QPT_XRC_RECV; }

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** failed) {
  return has_queues(qp) ? QueuePair::from(qp).sends().post(list, failed)
                        : driver::report_post(EINVAL, list, failed);
}

int post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** failed) {
  return has_queues(qp) ? QueuePair::from(qp).post_receives(list, failed)
                        : driver::report_post(EINVAL, list, failed);
}

int set_membership(Verb verb, ibv_qp* qp, const ibv_gid* gid, uint16_t lid, bool member) {
  return error_number(verb, [=] {
    find<QueuePair>(qp).set_membership(Gid::from(argument(gid)), Lid{lid}, member);
  });
}

}  // namespace

VERBATIM_EXPORT ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* attributes) {
  return pointer_or_null("create_qp", [=] {
    const ibv_qp_init_attr& given = argument(attributes);
    ibv_qp_init_attr_ex extended{given.qp_context, given.send_cq,       given.recv_cq,
                                 given.srq,        given.cap,           given.qp_type,
                                 given.sq_sig_all, IBV_QP_INIT_ATTR_PD, pd};
    ibv_qp* qp = create_qp(find<driver::Pd>(pd).owner(), extended);
    attributes->cap = extended.cap;
    return qp;
  });
}

VERBATIM_EXPORT ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return pointer_or_null([=] {
    QueuePair& found = find<QueuePair>(qp);
    require(found.is_extended(), "the QP was created without send_ops_flags", EOPNOTSUPP);
    return &found;
  });
}

VERBATIM_EXPORT int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  return with_either_kind("modify_qp", qp,
                          [=](auto& found) { found.modify(argument(attributes), mask); });
}

VERBATIM_EXPORT int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attributes, int /*mask*/,
                                 ibv_qp_init_attr* creation) {
  return with_either_kind(
      "query_qp", qp, [=](auto& found) { found.query(argument(attributes), argument(creation)); });
}

/// A message's last bytes land last, but the others in any order, so nothing is promised.
VERBATIM_EXPORT int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*opcode*/,
                                               uint32_t /*flags*/) {
  return 0;
}

VERBATIM_EXPORT int ibv_destroy_qp(ibv_qp* qp) { return destroy("destroy_qp", kind_of(qp), qp); }

VERBATIM_EXPORT int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return set_membership("attach_mcast", qp, gid, lid, true);
}

VERBATIM_EXPORT int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t lid) {
  return set_membership("detach_mcast", qp, gid, lid, false);
}

void add_qp_operations(verbs_context& table) {
  table.create_qp_ex = [](ibv_context* context, ibv_qp_init_attr_ex* attributes) {
    return pointer_or_null("create_qp",
                           [=] { return create_qp(device_of(context), argument(attributes)); });
  };
  table.open_qp = [](ibv_context* context, ibv_qp_open_attr* attributes) -> ibv_qp* {
    return pointer_or_null(
        "open_qp", [=] { return &create<OpenedQp>(device_of(context), argument(attributes)); });
  };
  table.context.ops.post_send = post_send;
  table.context.ops.post_recv = post_recv;
}

}  // namespace verbatim::preload
