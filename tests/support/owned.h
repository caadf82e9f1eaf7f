#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <experimental/source_location>
#include <memory>
#include <system_error>

/// Ownership of verbs objects. Set-up that fails throws, which fails the test.
namespace verbatim::test {

/// Clang 14, which lints the tests, cannot read the standard one.
using Here = std::experimental::source_location;

inline std::string describe(const Here& where) {
  return std::string(where.file_name()) + ":" + std::to_string(where.line());
}

/// Takes the result of a call that gives zero, an errno value, or -1 with errno set.
inline void must(int result, const Here& where = Here::current()) {
  if (result == 0) return;
  throw std::system_error(result == -1 ? errno : result, std::generic_category(), describe(where));
}

inline int destroy(ibv_context* context) { return ibv_close_device(context); }
inline int destroy(ibv_pd* pd) { return ibv_dealloc_pd(pd); }
inline int destroy(ibv_td* td) { return ibv_dealloc_td(td); }
inline int destroy(ibv_mr* mr) { return ibv_dereg_mr(mr); }
inline int destroy(ibv_mw* mw) { return ibv_dealloc_mw(mw); }
inline int destroy(ibv_dm* dm) { return ibv_free_dm(dm); }
inline int destroy(ibv_cq* cq) { return ibv_destroy_cq(cq); }
inline int destroy(ibv_cq_ex* cq) { return ibv_destroy_cq(ibv_cq_ex_to_cq(cq)); }
inline int destroy(ibv_comp_channel* channel) { return ibv_destroy_comp_channel(channel); }
inline int destroy(ibv_qp* qp) { return ibv_destroy_qp(qp); }
inline int destroy(ibv_srq* srq) { return ibv_destroy_srq(srq); }
inline int destroy(ibv_ah* ah) { return ibv_destroy_ah(ah); }
inline int destroy(ibv_xrcd* xrcd) { return ibv_close_xrcd(xrcd); }

struct Destroy {
  void operator()(auto* object) const { EXPECT_EQ(destroy(object), 0); }
};

/// A verbs object that can be passed straight to a verb.
template <class Object>
class Owned : public std::unique_ptr<Object, Destroy> {
 public:
  using std::unique_ptr<Object, Destroy>::unique_ptr;
  operator Object*() const { return this->get(); }
};

template <class Object>
Owned<Object> own(Object* object, const Here& where = Here::current()) {
  if (object == nullptr) must(-1, where);
  return Owned<Object>(object);
}

/// The errno of a verb that made no object, or else zero. The object is destroyed.
template <class Object>
int refusal(Object* object) {
  return Owned<Object>(object) == nullptr ? errno : 0;
}

}  // namespace verbatim::test
