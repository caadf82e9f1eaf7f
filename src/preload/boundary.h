#pragma once

#include <cerrno>
#include <type_traits>

#include "os/error.h"

/// No exception leaves the library. These turn one into the kind of failure that a C function has.
namespace verbatim::preload {

/// Returns zero or an errno value, which it also puts in errno.
template <class Action>
int error_number(Action action) {
  try {
    action();
    return 0;
  } catch (const Error& error) {
    return errno = error.code();
  } catch (const std::exception&) {
    return errno = ENOMEM;
  }
}

/// Returns the action's result, or sets errno and returns `failure`.
template <class Result, class Action>
Result result_or(Result failure, Action action) {
  Result result = failure;
  error_number([&] { result = action(); });
  return result;
}

template <class Action>
auto pointer_or_null(Action action) {
  return result_or<std::invoke_result_t<Action>>(nullptr, action);
}

template <class Action>
int zero_or_minus_one(Action action) {
  return error_number(action) == 0 ? 0 : -1;
}

/// What a pointer argument points to.
template <class T>
T& argument(T* pointer) {
  require(pointer != nullptr, "an argument is null");
  return *pointer;
}

}  // namespace verbatim::preload
