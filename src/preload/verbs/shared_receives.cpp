// Shared receive queues.

#include "preload/verbs/operations.h"

namespace verbatim::preload {
namespace {

using driver::find;
using driver::SharedReceiveQueue;

ibv_srq* create_srq_ex(ibv_context* context, ibv_srq_init_attr_ex* attributes) {
  return pointer_or_null("create_srq", [=] {
    return &create<SharedReceiveQueue>(device_of(context), argument(attributes));
  });
}

}  // namespace

VERBATIM_EXPORT ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* attributes) {
  return pointer_or_null("create_srq", [=] {
    ibv_srq_init_attr_ex extended{argument(attributes).srq_context, attributes->attr,
                                  IBV_SRQ_INIT_ATTR_PD, IBV_SRQT_BASIC, pd};
    auto& srq = create<SharedReceiveQueue>(find<driver::Pd>(pd).owner(), extended);
    attributes->attr = extended.attr;
    return &srq;
  });
}

VERBATIM_EXPORT int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
  return error_number("modify_srq",
                      [=] { find<SharedReceiveQueue>(srq).modify(argument(attributes), mask); });
}

VERBATIM_EXPORT int ibv_query_srq(ibv_srq* srq, ibv_srq_attr* attributes) {
  return error_number("query_srq",
                      [=] { argument(attributes) = find<SharedReceiveQueue>(srq).query(); });
}

VERBATIM_EXPORT int ibv_destroy_srq(ibv_srq* srq) {
  return destroy("destroy_srq", driver::Kind::kSrq, srq);
}

void add_srq_operations(verbs_context& table) {
  table.create_srq_ex = create_srq_ex;
  table.get_srq_num = [](ibv_srq* srq, uint32_t* number) {
    return error_number("get_srq_num",
                        [=] { argument(number) = raw(find<SharedReceiveQueue>(srq).number()); });
  };
  table.context.ops.post_srq_recv = [](ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** failed) {
    return static_cast<SharedReceiveQueue*>(srq)->post(list, failed);
  };
}

}  // namespace verbatim::preload
