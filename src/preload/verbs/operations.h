#pragma once

#include "driver/queue_pair.h"
#include "preload/boundary.h"
#include "preload/export.h"

/// Many verbs are inline functions in <infiniband/verbs.h> that call through tables in the
/// objects. Each file here fills in the entries that it defines.
namespace verbatim::preload {

void add_query_operations(verbs_context& table);
void add_domain_operations(verbs_context& table);
void add_memory_operations(verbs_context& table);
void add_cq_operations(verbs_context& table);
void add_srq_operations(verbs_context& table);
void add_qp_operations(verbs_context& table);
void add_work_request_operations(driver::ExtendedQp& table);

/// The stock library's private table, for verbs that are newer than this library.
verbs_ex_private* unknown_verb_trap();

inline driver::DeviceContext& device_of(const ibv_context* context) {
  return driver::find<driver::DeviceContext>(context);
}

template <class T, class... Args>
T& create(Args&&... args) {
  return driver::Registry::instance().create<T>(std::forward<Args>(args)...);
}

inline int destroy(driver::Kind kind, const void* handle) {
  return error_number([=] { driver::Registry::instance().destroy(kind, handle); });
}

}  // namespace verbatim::preload
