#include "driver/queues/qp_attributes.h"

#include "driver/address_handle.h"
#include "driver/attributes.h"

namespace verbatim::driver {

bool leads_elsewhere(const Driver& driver, const ibv_qp_attr& attributes) {
  return attributes.ah_attr.port_num != 0 && resolve_path(driver, attributes.ah_attr).wire;
}

ibv_qp_attr merge_attributes(const Driver& driver, ibv_qp_attr current, const ibv_qp_attr& given,
                             int mask) {
  const auto take = [&]<class Field>(int bit, Field ibv_qp_attr::*field) {
    if ((mask & bit) != 0) current.*field = given.*field;
    return (mask & bit) != 0;
  };
  const auto take_up_to = [&]<class Field>(int bit, Field ibv_qp_attr::*field, uint32_t most,
                                           const char* cause) {
    if (take(bit, field)) require(static_cast<uint32_t>(current.*field) <= most, cause);
  };
  require((mask & IBV_QP_ALT_PATH) == 0 &&
              ((mask & IBV_QP_PATH_MIG_STATE) == 0 || given.path_mig_state == IBV_MIG_MIGRATED),
          "the device has no automatic path migration", EOPNOTSUPP);
  if (take(IBV_QP_PORT, &ibv_qp_attr::port_num)) check_port(current.port_num);
  if (take(IBV_QP_AV, &ibv_qp_attr::ah_attr)) resolve_path(driver, current.ah_attr);
  if (take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu)) {
    require(current.path_mtu >= IBV_MTU_256 && current.path_mtu <= IBV_MTU_4096,
            "path_mtu is not an ibv_mtu");
  }
  if ((mask & (IBV_QP_AV | IBV_QP_PATH_MTU)) != 0 && leads_elsewhere(driver, current)) {
    require(
        bytes_of(current.path_mtu) <= driver.memory().subnet.port_of(driver.host_id()).mtu_bytes(),
        "path_mtu is over the port's active MTU, which follows its interface's");
  }
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_EN_SQD_ASYNC_NOTIFY, &ibv_qp_attr::en_sqd_async_notify);
  take_up_to(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index, driver.host().pkey_count - 1,
             "pkey_index is beyond the port's table");
  take_up_to(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, kLow24Bits,
             "dest_qp_num has over 24 bits");
  take_up_to(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 31, "timeout is over 31");
  take_up_to(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 31, "min_rnr_timer is over 31");
  take_up_to(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 7, "retry_cnt is over 7");
  take_up_to(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 7, "rnr_retry is over 7");
  take_up_to(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic, limits::kOutstandingReads,
             "max_rd_atomic is over max_qp_init_rd_atom");
  take_up_to(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic, limits::kOutstandingReads,
             "max_dest_rd_atomic is over max_qp_rd_atom");
  // Programs often pass a random 32-bit PSN, which hardware cuts short.
  current.rq_psn &= kLow24Bits;
  current.sq_psn &= kLow24Bits;
  return current;
}

void write_attributes(const Driver& driver, const ibv_qp_attr& attributes,
                      nic::QpContext& context) {
  constexpr uint8_t kShiftOf256 = 8;
  const ibv_mtu mtu = attributes.path_mtu != 0 ? attributes.path_mtu : IBV_MTU_4096;
  context.peer = QpNumber{attributes.dest_qp_num};
  context.access = attributes.qp_access_flags;
  context.mtu_shift = kShiftOf256 + (mtu - IBV_MTU_256);
  context.pkey_index = attributes.pkey_index;
  context.reads_accepted = attributes.max_dest_rd_atomic;
  context.path =
      attributes.ah_attr.port_num != 0 ? resolve_path(driver, attributes.ah_attr) : nic::Path{};
  context.reads_issued = attributes.max_rd_atomic;
  context.qkey = QKey{attributes.qkey};
  context.ack_timeout = attributes.timeout;
  context.retries = attributes.retry_cnt;
  context.rnr_retries = attributes.rnr_retry;
  context.rnr_timer = attributes.min_rnr_timer;
}

}  // namespace verbatim::driver
