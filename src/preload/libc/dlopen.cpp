// A program that opens libibverbs by name gets this library instead.

#include <dlfcn.h>

#include <string_view>

#include "preload/libc/deep_binding.h"
#include "preload/libc/wrapper.h"

namespace verbatim::preload {
namespace {

using Dlopen = void*(const char*, int);
using HiddenDlopen = Next<"dlopen", Dlopen>;

void* open_this_library(const char* /*name*/, int flags) {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&open_this_library), &self);
  return HiddenDlopen::function()(self.dli_fname, flags);
}

bool names_libibverbs(std::string_view path) {
  return path.substr(path.rfind('/') + 1).starts_with("libibverbs.so");
}

}  // namespace

/// Returns the function that is to serve a call of dlopen.
extern "C" __attribute__((used)) Dlopen* verbatim_choose_dlopen(const char* name, int flags,
                                                                const void* caller) {
  if (name == nullptr) return HiddenDlopen::function();
  if (names_libibverbs(name)) return open_this_library;
  if ((flags & RTLD_DEEPBIND) != 0) warn_if_deep_binding_hides_device(name, caller);
  return HiddenDlopen::function();
}

/// glibc takes the RUNPATH and $ORIGIN from whoever its return address points to. So this must
/// jump to it, and only assembly guarantees that at every level of optimisation.
VERBATIM_EXPORT __attribute__((naked, no_stack_protector)) void* wrapped_dlopen(const char*,
                                                                                int) asm("dlopen");
void* wrapped_dlopen(const char* /*name*/, int /*flags*/) {
  asm(R"(
    mov (%rsp), %rdx
    sub $24, %rsp
    .cfi_adjust_cfa_offset 24
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    call verbatim_choose_dlopen
    mov (%rsp), %rdi
    mov 8(%rsp), %rsi
    add $24, %rsp
    .cfi_adjust_cfa_offset -24
    jmp *%rax
  )");
}

}  // namespace verbatim::preload
