#include "driver/object.h"

#include "driver/device_context.h"
#include "driver/process.h"

namespace verbatim::driver {

Object::Object(Kind kind, DeviceContext* owner)
    : driver_(acquire_driver()), kind_(kind), subject_(Registry::instance().new_subject()) {
  if (owner != nullptr) owner_ = std::static_pointer_cast<DeviceContext>(owner->shared_from_this());
}

void Object::check_usable() const {
  require(!driver_->inherited(), "the object belongs to the process that this one forked from");
}

void Object::count_events(int32_t change) {
  unacknowledged_ += change;
  if (dying_) os::futex_wake(unacknowledged_);
}

void Object::add_dependency(Object& other) {
  require(other.owner_ == owner_, "the objects belong to different device contexts");
  require(!other.dying_, "the object is being destroyed");
  dependencies_.push_back(other.shared_from_this());
  ++other.dependents_;
}

void Object::release(const Object& other) {
  const auto found = std::find_if(dependencies_.begin(), dependencies_.end(),
                                  [&](const auto& held) { return held.get() == &other; });
  --(*found)->dependents_;
  dependencies_.erase(found);
}

void Object::drop_dependencies() {
  for (const auto& other : dependencies_) --other->dependents_;
  dependencies_.clear();
}

}  // namespace verbatim::driver
