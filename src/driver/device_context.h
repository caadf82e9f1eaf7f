#pragma once

#include <infiniband/verbs.h>

#include "driver/driver.h"
#include "driver/registry.h"

namespace verbatim::driver {

/// What ibv_open_device() returns.
class DeviceContext : public verbs_context, public Object {
 public:
  static constexpr Kind kKind = Kind::kContext;

  explicit DeviceContext(ibv_device* device);

  void* public_handle() override { return &context; }
  /// A forked child may go on with its parent's context, which becomes its own here.
  void check_usable();

  const EventPipe& events() const { return events_; }

 private:
  EventPipe events_;
  /// What uverbs0 links to. No command goes through it, but programs duplicate and stat it.
  os::Fd node_ = os::open_file("/dev/null", O_RDWR);
};

/// Drops the asynchronous events of an object that is being destroyed.
inline void purge_events(const Object& object) {
  object.owner().events().purge(object.driver().self(), object.subject());
}

}  // namespace verbatim::driver
