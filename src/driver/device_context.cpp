#include "driver/device_context.h"

#include "driver/process.h"

namespace verbatim::driver {

DeviceContext::DeviceContext(ibv_device* device)
    : verbs_context{}, Object(kKind, nullptr), events_(driver().broker(), driver().new_handle()) {
  events_.keep_open();
  sz = sizeof(verbs_context);
  context.device = device;
  context.cmd_fd = node_.get();
  context.async_fd = events_.fd();
  context.num_comp_vectors = limits::kCompletionVectors;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
}

void DeviceContext::check_usable() {
  if (!driver().inherited()) return;
  const std::shared_ptr<Driver> own = acquire_driver();
  const std::lock_guard lock(Registry::instance().mutex());
  if (!driver().inherited()) return;
  events_.renew(own->broker(), own->new_handle());
  driver_ = own;
}

}  // namespace verbatim::driver
