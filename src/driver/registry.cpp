#include "driver/registry.h"

#include "driver/device_context.h"
#include "trace/writer.h"

namespace verbatim::driver {
namespace {

uint32_t limit_of(Kind kind) {
  switch (kind) {
    case Kind::kQp: return limits::kQps;
    case Kind::kSrq: return limits::kSrqs;
    case Kind::kWindow: return limits::kWindows;
    case Kind::kRegion: return limits::kRegions;
    case Kind::kAddressHandle: return limits::kAddressHandles;
    case Kind::kCq: return limits::kCqs;
    case Kind::kPd: return limits::kPds;
    default: return UINT32_MAX;
  }
}

/// Once the numbers have come round, any other object may share its subject with one of these.
bool raises_events(Kind kind) {
  return kind == Kind::kQp || kind == Kind::kSrq || kind == Kind::kCq;
}

}  // namespace

Registry& Registry::instance() {
  // Never destroyed: a program's threads may be inside verbs while it exits.
  static auto* const registry = new Registry;
  return *registry;
}

void Registry::add(const std::shared_ptr<Object>& object) {
  const std::lock_guard lock(mutex_);
  uint32_t& count = counts_[raw(object->kind())];
  require(count < limit_of(object->kind()), "the device's limit on such objects is reached",
          ENOMEM);
  by_handle_[object->public_handle()] = object;
  ++count;
  if (raises_events(object->kind())) event_sources_[object->subject()] = object.get();
}

Object& Registry::find(Kind kind, const void* handle) {
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  require(found != by_handle_.end() && found->second->kind() == kind,
          "the handle names no such object");
  return *found->second;
}

bool Registry::holds(Kind kind, const void* handle) {
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  return found != by_handle_.end() && found->second->kind() == kind;
}

std::shared_ptr<Object> Registry::remove(Object& object) {
  --counts_[raw(object.kind())];
  if (raises_events(object.kind())) event_sources_.erase(object.subject());
  return std::move(by_handle_.extract(object.public_handle()).mapped());
}

void Registry::destroy(Kind kind, const void* handle) {
  Object& object = find(kind, handle);
  require(object.dependents_ == 0, "the object is still in use", EBUSY);
  const bool inherited = object.driver().inherited();
  if (!inherited) object.prepare_to_destroy();

  std::unique_lock lock(mutex_);
  require(!object.dying_.exchange(true), "the object is being destroyed");
  // No more events are given out while we wait for the last to be acknowledged.
  if (raises_events(kind)) event_sources_.erase(object.subject());
  if (!inherited && raises_events(kind)) {
    const auto left = static_cast<uint32_t>(std::max(object.unacknowledged_.load(), 0));
    trace::emit_call(trace::Destroying{traced(object.subject()), left});
  }
  for (int32_t left = 0; !inherited && (left = object.unacknowledged_) > 0; lock.lock()) {
    lock.unlock();
    os::futex_wait(object.unacknowledged_, left, std::chrono::seconds(1));
  }
  std::shared_ptr<Object> last = remove(object);
  lock.unlock();
  dispose(std::move(last));
}

void Registry::close(const void* handle) {
  Object& context = find(Kind::kContext, handle);
  std::vector<std::shared_ptr<Object>> left;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [unused, object] : by_handle_) {
      if (object.get() == &context || object->owner_.get() == &context) left.push_back(object);
    }
    for (const auto& object : left) remove(*object);
  }
  std::sort(left.begin(), left.end(), [](auto& a, auto& b) { return a->kind() < b->kind(); });
  for (auto& object : left) dispose(std::move(object));
}

/// In a forked child an object's queues are not mapped and its contexts are the parent's.
void Registry::dispose(std::shared_ptr<Object> object) {
  if (!object->driver().inherited()) return;
  object->drop_dependencies();
  Object& leaked = *object;
  leaked.dependencies_.push_back(std::move(object));
}

nic::Subject Registry::new_subject() {
  const std::lock_guard lock(mutex_);
  do {
    last_subject_ = nic::Subject{raw(last_subject_) + 1};
  } while (last_subject_ == nic::Subject{} || event_sources_.contains(last_subject_));
  return last_subject_;
}

std::shared_ptr<Object> Registry::event_source(nic::Subject subject) {
  const std::lock_guard lock(mutex_);
  const auto found = event_sources_.find(subject);
  return found != event_sources_.end() ? found->second->shared_from_this() : nullptr;
}

Object* Registry::take_event(nic::Subject subject) {
  const std::lock_guard lock(mutex_);
  const auto found = event_sources_.find(subject);
  if (found == event_sources_.end()) return nullptr;
  found->second->count_events(1);
  return found->second;
}

void Registry::acknowledge(const void* handle, uint32_t events) {
  const std::lock_guard lock(mutex_);
  const auto found = by_handle_.find(handle);
  if (found == by_handle_.end()) return;
  trace::emit_call(trace::EventsAcknowledged{traced(found->second->subject()), events});
  found->second->count_events(-static_cast<int32_t>(events));
}

void Registry::for_each(Kind kind, os::FunctionRef<void(Object&)> visit) {
  const std::lock_guard lock(mutex_);
  for (const auto& [unused, object] : by_handle_) {
    if (object->kind() == kind) visit(*object);
  }
}

}  // namespace verbatim::driver
