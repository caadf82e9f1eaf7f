// SPDX-License-Identifier: GPL-2.0-or-later
// What the standard containers and the compiler call, on top of Valgrind's core.

#include "core.h"

void* operator new(size_t bytes) { return VG_(malloc)("verbatim", bytes); }
void* operator new[](size_t bytes) { return operator new(bytes); }
void operator delete(void* block) noexcept { VG_(free)(block); }
void operator delete[](void* block) noexcept { VG_(free)(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { VG_(free)(block); }
void operator delete[](void* block, size_t /*bytes*/) noexcept { VG_(free)(block); }

extern "C" size_t strlen(const char* text) noexcept { return VG_(strlen)(text); }
extern "C" int memcmp(const void* a, const void* b, size_t bytes) noexcept {
  return VG_(memcmp)(a, b, bytes);
}

namespace std {
// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): libstdc++'s names.
void __throw_bad_alloc() { VG_(tool_panic)("out of memory"); }
void __throw_bad_array_new_length() { __throw_bad_alloc(); }
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
}  // namespace std
