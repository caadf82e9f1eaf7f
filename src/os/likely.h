#pragma once

/// For the data path. [[unlikely]] means one time in ten, and after forty such checks the compiler
/// takes the path that passes them all for a cold one. These are macros so that they apply to each
/// part of a compound condition.
#define LIKELY(condition) __builtin_expect_with_probability(!!(condition), 1, 0.9999)
#define UNLIKELY(condition) __builtin_expect_with_probability(!!(condition), 0, 0.9999)
