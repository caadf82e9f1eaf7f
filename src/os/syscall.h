#pragma once

#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <type_traits>

namespace verbatim::os {

template <class T>
[[gnu::always_inline]] inline long to_register(T value) {
  if constexpr (std::is_null_pointer_v<T>) {
    return 0;
  } else if constexpr (std::is_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

/// Makes a system call without libc, and returns its result or minus the error number.
///
/// Inside another program libc's wrappers are not neutral: they are cancellation points, they
/// write errno, and they may be hooked, by us or by a registration cache such as UCX's.
template <class... Args>
[[gnu::always_inline]] inline long sys(long number, Args... args) {
  const long in[6] = {to_register(args)...};
  register long r10 asm("r10") = in[3];
  register long r8 asm("r8") = in[4];
  register long r9 asm("r9") = in[5];
  asm volatile("syscall"
               : "+a"(number)
               : "D"(in[0]), "S"(in[1]), "d"(in[2]), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return number;
}

/// The same, repeated while a signal interrupts it.
template <class... Args>
long sys_retry(long number, Args... args) {
  long result = 0;
  do {
    result = sys(number, args...);
  } while (result == -EINTR);
  return result;
}

}  // namespace verbatim::os
