// The verbs that this device does not have. Each must still be defined here, or a call would
// reach the stock library, which would take our objects for its own.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "driver/verb_call.h"
#include "preload/export.h"

struct verbs_ex_private;

// They read no argument, so they need no more than their names and their ways of failing.
#define VERBATIM_REFUSE(name, failure)                          \
  VERBATIM_EXPORT decltype(failure) refuse_##name() asm(#name); \
  decltype(failure) refuse_##name() {                           \
    verbatim::driver::explain_unsupported(#name);               \
    errno = EOPNOTSUPP;                                         \
    return failure;                                             \
  }
#define VERBATIM_REFUSE_OBJECT(name) VERBATIM_REFUSE(name, static_cast<void*>(nullptr))

namespace verbatim::preload {

// Objects cannot be shared between processes.
VERBATIM_REFUSE_OBJECT(ibv_import_device)
VERBATIM_REFUSE_OBJECT(ibv_import_pd)
VERBATIM_REFUSE_OBJECT(ibv_import_mr)
VERBATIM_REFUSE_OBJECT(ibv_import_dm)
VERBATIM_REFUSE(ibv_unimport_pd, void())
VERBATIM_REFUSE(ibv_unimport_mr, void())
VERBATIM_REFUSE(ibv_unimport_dm, void())

// There is no other device to share memory with.
VERBATIM_REFUSE_OBJECT(ibv_reg_dmabuf_mr)
VERBATIM_REFUSE(ibv_dm_export_dmabuf_fd, -1)
VERBATIM_REFUSE(ibv_export_buf_dmabuf_fd, -1)
VERBATIM_REFUSE_OBJECT(ibv_alloc_dmah)
VERBATIM_REFUSE(ibv_dealloc_dmah, EOPNOTSUPP)

// Enhanced connection establishment negotiates vendors' own features. librdmacm asks for every
// connection and carries on without it, so the log leaves these out.
VERBATIM_EXPORT int refuse_query_ece() asm("ibv_query_ece");
VERBATIM_EXPORT int refuse_set_ece() asm("ibv_set_ece");
int refuse_query_ece() { return errno = EOPNOTSUPP; }
int refuse_set_ece() { return errno = EOPNOTSUPP; }

// Completion counters.
VERBATIM_REFUSE(_ibv_query_comp_cntr_caps, EOPNOTSUPP)
VERBATIM_REFUSE_OBJECT(ibv_create_comp_cntr)
VERBATIM_REFUSE(ibv_destroy_comp_cntr, EOPNOTSUPP)
VERBATIM_REFUSE(ibv_set_comp_cntr, EOPNOTSUPP)
VERBATIM_REFUSE(ibv_set_err_comp_cntr, EOPNOTSUPP)
VERBATIM_REFUSE(ibv_inc_comp_cntr, EOPNOTSUPP)
VERBATIM_REFUSE(ibv_inc_err_comp_cntr, EOPNOTSUPP)
VERBATIM_REFUSE(ibv_read_comp_cntr, EOPNOTSUPP)
VERBATIM_REFUSE(ibv_read_err_comp_cntr, EOPNOTSUPP)
VERBATIM_REFUSE(ibv_qp_attach_comp_cntr, EOPNOTSUPP)

/// Nothing says how an unknown verb reports failure, so this names the cause of the crash that
/// would otherwise follow.
verbs_ex_private* unknown_verb_trap() {
  using Verb = void();
  static auto table = [] {
    std::array<Verb*, 512> entries{};
    entries.fill([] {
      dprintf(STDERR_FILENO, "verbatim: the program called a verb that is newer than Verbatim\n");
      std::abort();
    });
    return entries;
  }();
  return reinterpret_cast<verbs_ex_private*>(table.data());
}

}  // namespace verbatim::preload
