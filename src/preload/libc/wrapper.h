#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>

#include "preload/export.h"

/// Begins the definition of a function that stands in for libc's `name`. It has another name in
/// C++, because libc's own declaration tells the compiler to drop checks for null pointers.
#define VERBATIM_WRAPPER(Result, name, parameters)             \
  VERBATIM_EXPORT Result wrapped_##name parameters asm(#name); \
  Result wrapped_##name parameters

namespace verbatim::preload {

/// A string as a template argument.
struct SymbolName {
  consteval SymbolName(const char* name) {
    std::copy_n(name, std::char_traits<char>::length(name), text.begin());
  }
  std::array<char, 32> text{};
};

/// The function that a wrapper hides: libc's, or that of a library preloaded after this one.
///
/// Give a version where libc has two that differ: before glibc 2.36, RTLD_NEXT finds the older.
template <SymbolName kName, class Signature, SymbolName kVersion = "">
class Next {
 public:
  static Signature* function() {
    static_cast<void>(kFoundAtLoad);
    Signature* found = found_.load(std::memory_order_relaxed);
    // Other libraries' constructors run before ours, and may call a wrapper.
    return found != nullptr ? found : find();
  }

 private:
  static Signature* find() noexcept {
    const char* name = kName.text.data();
    void* address = kVersion.text[0] == '\0' ? dlsym(RTLD_NEXT, name)
                                             : dlvsym(RTLD_NEXT, name, kVersion.text.data());
    auto* found = reinterpret_cast<Signature*>(address);
    found_.store(found, std::memory_order_relaxed);
    return found;
  }

  static inline std::atomic<Signature*> found_;
  /// A wrapper's first call may come from a signal handler, where dlsym is not safe.
  static inline Signature* const kFoundAtLoad = find();
};

}  // namespace verbatim::preload
