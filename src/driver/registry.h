#pragma once

#include <array>
#include <mutex>
#include <unordered_map>

#include "driver/object.h"
#include "os/fork_mutex.h"
#include "os/function_ref.h"

namespace verbatim::driver {

/// The objects that a program holds. Control verbs reach them only through here, so a null, stale
/// or mistaken handle is an error and never a crash. Its lock is never held while anything waits.
class Registry {
 public:
  static Registry& instance();

  template <class T, class... Args>
  T& create(Args&&... args) {
    auto object = std::make_shared<T>(std::forward<Args>(args)...);
    add(object);
    return *object;
  }

  /// Throws EINVAL unless `handle` names a live object of this kind that this process can use.
  template <class T>
  T& find(const void* handle) {
    T& object = static_cast<T&>(find(T::kKind, handle));
    object.check_usable();
    return object;
  }

  bool holds(Kind kind, const void* handle);

  /// Throws EBUSY if others depend on it, and waits for its events to be acknowledged.
  void destroy(Kind kind, const void* handle);
  /// Destroys a device context and whatever is left of its objects.
  void close(const void* handle);

  /// The numbers come round again, so it skips those that name a source of events.
  nic::Subject new_subject();
  /// Null unless it is a live QP, SRQ or CQ.
  std::shared_ptr<Object> event_source(nic::Subject subject);
  /// Counts an event that the program is about to get. Null if its object has gone.
  Object* take_event(nic::Subject subject);
  void acknowledge(const void* handle, uint32_t events);

  void for_each(Kind kind, os::FunctionRef<void(Object&)> visit);
  os::ForkMutex& mutex() { return mutex_; }

 private:
  void add(const std::shared_ptr<Object>& object);
  Object& find(Kind kind, const void* handle);
  std::shared_ptr<Object> remove(Object& object);
  static void dispose(std::shared_ptr<Object> object);

  os::ForkMutex mutex_;
  std::unordered_map<const void*, std::shared_ptr<Object>> by_handle_;
  std::unordered_map<nic::Subject, Object*> event_sources_;
  nic::Subject last_subject_{};
  std::array<uint32_t, raw(Kind::kContext) + 1> counts_{};
};

template <class T>
T& find(const void* handle) {
  return Registry::instance().find<T>(handle);
}

}  // namespace verbatim::driver
