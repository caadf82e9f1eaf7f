// The public functions of libibverbs that need no device. Programs print and compare their
// results, so each is exactly upstream's.

#include <infiniband/sa.h>
#include <infiniband/verbs.h>
#include <rdma/ib_user_sa.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <initializer_list>

#include "driver/process.h"
#include "os/fd.h"
#include "preload/export.h"
#include "preload/libc/host_paths.h"
#include "trace/writer.h"

namespace verbatim::preload {
namespace {

/// `names` is in the order of an enumeration that starts at zero.
const char* name_at(int value, std::initializer_list<const char*> names) {
  return static_cast<size_t>(value) < names.size() ? std::data(names)[value] : "unknown";
}

struct LinkRate {
  ibv_rate rate;
  int mbps;
  /// In units of 2.5 Gb/s, or -1 where upstream gives none.
  int multiple;
};

constexpr auto kLinkRates = std::to_array<LinkRate>({
    {IBV_RATE_2_5_GBPS, 2'500, 1},        {IBV_RATE_5_GBPS, 5'000, 2},
    {IBV_RATE_10_GBPS, 10'000, 4},        {IBV_RATE_14_GBPS, 14'062, -1},
    {IBV_RATE_20_GBPS, 20'000, 8},        {IBV_RATE_25_GBPS, 25'781, -1},
    {IBV_RATE_28_GBPS, 28'125, 11},       {IBV_RATE_30_GBPS, 30'000, 12},
    {IBV_RATE_40_GBPS, 40'000, 16},       {IBV_RATE_50_GBPS, 53'125, 20},
    {IBV_RATE_56_GBPS, 56'250, -1},       {IBV_RATE_60_GBPS, 60'000, 24},
    {IBV_RATE_80_GBPS, 80'000, 32},       {IBV_RATE_100_GBPS, 103'125, -1},
    {IBV_RATE_112_GBPS, 112'500, -1},     {IBV_RATE_120_GBPS, 120'000, 48},
    {IBV_RATE_168_GBPS, 168'750, -1},     {IBV_RATE_200_GBPS, 206'250, -1},
    {IBV_RATE_300_GBPS, 309'375, -1},     {IBV_RATE_400_GBPS, 425'000, 160},
    {IBV_RATE_600_GBPS, 637'500, 240},    {IBV_RATE_800_GBPS, 850'000, 320},
    {IBV_RATE_1200_GBPS, 1'275'000, 480},
});

template <class Field>
LinkRate rate_with(Field LinkRate::*field, Field value) {
  for (const LinkRate& row : kLinkRates) {
    if (row.*field == value) return row;
  }
  return {IBV_RATE_MAX, -1, -1};
}

/// The kernel's path record and the library's have the same members, in different layouts.
template <class To, class From>
void copy_path_record(To& to, const From& from) {
  std::memcpy(&to.dgid, &from.dgid, sizeof to.dgid);
  std::memcpy(&to.sgid, &from.sgid, sizeof to.sgid);
  to.dlid = from.dlid;
  to.slid = from.slid;
  to.raw_traffic = from.raw_traffic;
  to.flow_label = from.flow_label;
  to.hop_limit = from.hop_limit;
  to.traffic_class = from.traffic_class;
  to.reversible = from.reversible;
  to.numb_path = from.numb_path;
  to.pkey = from.pkey;
  to.sl = from.sl;
  to.mtu_selector = from.mtu_selector;
  to.mtu = from.mtu;
  to.rate_selector = from.rate_selector;
  to.rate = from.rate;
  to.packet_life_time_selector = from.packet_life_time_selector;
  to.packet_life_time = from.packet_life_time;
  to.preference = from.preference;
}

/// Returns the number of bytes read, or sets errno and returns -1.
int read_start_of_file(const char* path, char* buffer, size_t size) {
  long result = os::open_raw(path, O_RDONLY);
  const os::Fd file(result);
  if (file) result = os::sys(SYS_read, file.get(), buffer, size);
  if (result >= 0) return static_cast<int>(result);
  errno = static_cast<int>(-result);
  return -1;
}

}  // namespace

VERBATIM_EXPORT const char* ibv_node_type_str(ibv_node_type node_type) {
  return name_at(node_type,
                 {"unknown", "InfiniBand channel adapter", "InfiniBand switch", "InfiniBand router",
                  "iWARP NIC", "usNIC", "usNIC UDP", "unspecified"});
}

VERBATIM_EXPORT const char* ibv_port_state_str(ibv_port_state port_state) {
  return name_at(port_state,
                 {"no state change (NOP)", "down", "init", "armed", "active", "active defer"});
}

VERBATIM_EXPORT const char* ibv_event_type_str(ibv_event_type event) {
  return name_at(event, {"CQ error",
                         "local work queue catastrophic error",
                         "invalid request local work queue error",
                         "local access violation work queue error",
                         "communication established",
                         "send queue drained",
                         "path migrated",
                         "path migration request error",
                         "local catastrophic error",
                         "port active",
                         "port error",
                         "LID change",
                         "P_Key change",
                         "SM change",
                         "SRQ catastrophic error",
                         "SRQ limit reached",
                         "last WQE reached",
                         "client reregistration",
                         "GID table change",
                         "WQ fatal"});
}

VERBATIM_EXPORT const char* ibv_wc_status_str(ibv_wc_status status) {
  return name_at(status, {"success",
                          "local length error",
                          "local QP operation error",
                          "local EE context operation error",
                          "local protection error",
                          "Work Request Flushed Error",
                          "memory management operation error",
                          "bad response error",
                          "local access error",
                          "remote invalid request error",
                          "remote access error",
                          "remote operation error",
                          "transport retry counter exceeded",
                          "RNR retry counter exceeded",
                          "local RDD violation error",
                          "remote invalid RD request",
                          "aborted error",
                          "invalid EE context number",
                          "invalid EE context state",
                          "fatal error",
                          "response timeout error",
                          "general error",
                          "TM error",
                          "TM software rendezvous"});
}

VERBATIM_EXPORT const char* ibv_wr_opcode_str(ibv_wr_opcode opcode) {
  return name_at(
      opcode, {"rdma-write", "rdma-write-with-imm", "send", "send-with-imm", "rdma-read",
               "atomic-cmp-and-swp", "atomic-fetch-and-add", "local-inv", "bind-mw",
               "send-with-inv", "tso", "driver1", "unknown", "unknown", "flush", "atomic-write"});
}

VERBATIM_EXPORT int ibv_rate_to_mult(ibv_rate rate) {
  return rate_with(&LinkRate::rate, rate).multiple;
}

VERBATIM_EXPORT ibv_rate mult_to_ibv_rate(int mult) {
  return mult < 0 ? IBV_RATE_MAX : rate_with(&LinkRate::multiple, mult).rate;
}

VERBATIM_EXPORT int ibv_rate_to_mbps(ibv_rate rate) {
  return rate_with(&LinkRate::rate, rate).mbps;
}

VERBATIM_EXPORT ibv_rate mbps_to_ibv_rate(int mbps) {
  return rate_with(&LinkRate::mbps, mbps).rate;
}

VERBATIM_EXPORT void ibv_copy_ah_attr_from_kern(ibv_ah_attr* to, const ib_uverbs_ah_attr* from) {
  std::memcpy(&to->grh.dgid, &from->grh.dgid, sizeof to->grh.dgid);
  to->grh.flow_label = from->grh.flow_label;
  to->grh.sgid_index = from->grh.sgid_index;
  to->grh.hop_limit = from->grh.hop_limit;
  to->grh.traffic_class = from->grh.traffic_class;
  to->dlid = from->dlid;
  to->sl = from->sl;
  to->src_path_bits = from->src_path_bits;
  to->static_rate = from->static_rate;
  to->is_global = from->is_global;
  to->port_num = from->port_num;
}

/// Leaves qp_state alone: librdmacm has put there the state that it asked the kernel about.
VERBATIM_EXPORT void ibv_copy_qp_attr_from_kern(ibv_qp_attr* to, const ib_uverbs_qp_attr* from) {
  to->cur_qp_state = static_cast<ibv_qp_state>(from->cur_qp_state);
  to->path_mtu = static_cast<ibv_mtu>(from->path_mtu);
  to->path_mig_state = static_cast<ibv_mig_state>(from->path_mig_state);
  to->qkey = from->qkey;
  to->rq_psn = from->rq_psn;
  to->sq_psn = from->sq_psn;
  to->dest_qp_num = from->dest_qp_num;
  to->qp_access_flags = from->qp_access_flags;
  to->cap = {from->max_send_wr, from->max_recv_wr, from->max_send_sge, from->max_recv_sge,
             from->max_inline_data};
  ibv_copy_ah_attr_from_kern(&to->ah_attr, &from->ah_attr);
  ibv_copy_ah_attr_from_kern(&to->alt_ah_attr, &from->alt_ah_attr);
  to->pkey_index = from->pkey_index;
  to->alt_pkey_index = from->alt_pkey_index;
  to->en_sqd_async_notify = from->en_sqd_async_notify;
  to->sq_draining = from->sq_draining;
  to->max_rd_atomic = from->max_rd_atomic;
  to->max_dest_rd_atomic = from->max_dest_rd_atomic;
  to->min_rnr_timer = from->min_rnr_timer;
  to->port_num = from->port_num;
  to->timeout = from->timeout;
  to->retry_cnt = from->retry_cnt;
  to->rnr_retry = from->rnr_retry;
  to->alt_port_num = from->alt_port_num;
  to->alt_timeout = from->alt_timeout;
}

VERBATIM_EXPORT void ibv_copy_path_rec_from_kern(ibv_sa_path_rec* to,
                                                 const ib_user_path_rec* from) {
  copy_path_record(*to, *from);
}

VERBATIM_EXPORT void ibv_copy_path_rec_to_kern(ib_user_path_rec* to, const ibv_sa_path_rec* from) {
  copy_path_record(*to, *from);
}

VERBATIM_EXPORT const char* ibv_get_sysfs_path() { return "/sys"; }

/// Reads a file as a string without its last newline, and returns the string's length.
VERBATIM_EXPORT int ibv_read_sysfs_file(const char* directory, const char* file, char* buffer,
                                        size_t size) {
  PathBuffer path;
  if (std::snprintf(path.data(), path.size(), "%s/%s", directory, file) >= PATH_MAX) {
    errno = ENAMETOOLONG;
    return -1;
  }
  int length = redirect(path.data(), [=](const char* real_path) {
    return read_start_of_file(real_path, buffer, size);
  });
  if (length <= 0) return length;
  if (buffer[length - 1] == '\n') --length;
  if (static_cast<size_t>(length) == size) return -1;
  buffer[length] = '\0';
  return length;
}

// As with a recent kernel, fork() gives the child its own copy of registered memory unasked.
VERBATIM_EXPORT int ibv_fork_init() {
  if (!driver::fork_protected.exchange(true)) trace::emit(trace::ForkProtected{});
  return 0;
}
VERBATIM_EXPORT ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }
VERBATIM_EXPORT int ibv_dontfork_range(void* /*base*/, size_t /*size*/) { return 0; }
VERBATIM_EXPORT int ibv_dofork_range(void* /*base*/, size_t /*size*/) { return 0; }

}  // namespace verbatim::preload
