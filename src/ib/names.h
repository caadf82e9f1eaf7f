#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

/// What users call the verbs' numbers, in fault rules and in the log.
namespace verbatim {

/// By ibv_wc_status, without the prefix IBV_WC_.
inline constexpr auto kStatusNames = std::to_array<std::string_view>(
    {"SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
     "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
     "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
     "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
     "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
     "RESP_TIMEOUT_ERR", "GENERAL_ERR"});

/// By ibv_qp_state.
inline constexpr auto kStateNames =
    std::to_array<std::string_view>({"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"});

/// By their bits in ibv_qp_attr_mask, without the prefix IBV_QP_.
inline constexpr auto kQpAttributeNames = std::to_array<std::string_view>({"STATE",
                                                                           "CUR_STATE",
                                                                           "EN_SQD_ASYNC_NOTIFY",
                                                                           "ACCESS_FLAGS",
                                                                           "PKEY_INDEX",
                                                                           "PORT",
                                                                           "QKEY",
                                                                           "AV",
                                                                           "PATH_MTU",
                                                                           "TIMEOUT",
                                                                           "RETRY_CNT",
                                                                           "RNR_RETRY",
                                                                           "RQ_PSN",
                                                                           "MAX_QP_RD_ATOMIC",
                                                                           "ALT_PATH",
                                                                           "MIN_RNR_TIMER",
                                                                           "SQ_PSN",
                                                                           "MAX_DEST_RD_ATOMIC",
                                                                           "PATH_MIG_STATE",
                                                                           "CAP",
                                                                           "DEST_QPN"});

/// The control verbs, without the prefix ibv_. An extended form goes by its classic verb's name.
inline constexpr auto kVerbNames = std::to_array<std::string_view>({"advise_mr",
                                                                    "alloc_buf",
                                                                    "alloc_dm",
                                                                    "alloc_mw",
                                                                    "alloc_parent_domain",
                                                                    "alloc_pd",
                                                                    "alloc_td",
                                                                    "attach_mcast",
                                                                    "close_device",
                                                                    "close_xrcd",
                                                                    "create_ah",
                                                                    "create_comp_channel",
                                                                    "create_cq",
                                                                    "create_qp",
                                                                    "create_srq",
                                                                    "dealloc_mw",
                                                                    "dealloc_pd",
                                                                    "dealloc_td",
                                                                    "dereg_mr",
                                                                    "destroy_ah",
                                                                    "destroy_comp_channel",
                                                                    "destroy_cq",
                                                                    "destroy_qp",
                                                                    "destroy_srq",
                                                                    "detach_mcast",
                                                                    "free_dm",
                                                                    "get_device_list",
                                                                    "get_pkey_index",
                                                                    "get_srq_num",
                                                                    "init_ah_from_wc",
                                                                    "memcpy_from_dm",
                                                                    "memcpy_to_dm",
                                                                    "modify_qp",
                                                                    "modify_srq",
                                                                    "open_device",
                                                                    "open_qp",
                                                                    "open_xrcd",
                                                                    "query_device",
                                                                    "query_gid",
                                                                    "query_gid_table",
                                                                    "query_pkey",
                                                                    "query_port",
                                                                    "query_qp",
                                                                    "query_rt_values",
                                                                    "query_srq",
                                                                    "reg_dm_mr",
                                                                    "reg_mr",
                                                                    "rereg_mr",
                                                                    "resize_cq",
                                                                    "resolve_eth_l2_from_gid"});
static_assert(kVerbNames.size() <= 64, "a set of verbs is one word");

/// A control verb, written as its name. One that is not in the list does not compile.
class Verb {
 public:
  consteval Verb(const char* name)
      : index_(std::find(kVerbNames.begin(), kVerbNames.end(), name) - kVerbNames.begin()),
        name_(kVerbNames.at(index_)) {}

  uint64_t bit() const { return uint64_t{1} << index_; }
  std::string_view name() const { return name_; }
  /// Whether it gives something back, which even a dead device lets a program do.
  bool releases() const {
    return name_.starts_with("de") || name_.starts_with("close") || name_.starts_with("free");
  }

 private:
  size_t index_;
  std::string_view name_;
};

}  // namespace verbatim
