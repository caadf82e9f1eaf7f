#pragma once

/// Marks a function that programs call. exports.map gives verbs their versions; the wrappers of
/// libc's functions have none, so that they stand in for every version.
#define VERBATIM_EXPORT extern "C" __attribute__((visibility("default")))
