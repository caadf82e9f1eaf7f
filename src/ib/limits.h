#pragma once

#include <cstdint>

/// What the device advertises and enforces. Counts of objects are per process.
namespace verbatim::limits {

inline constexpr uint32_t kQps = 1U << 18;
inline constexpr uint32_t kCqs = 1U << 18;
inline constexpr uint32_t kSrqs = 1U << 16;
inline constexpr uint32_t kPds = 1U << 18;
inline constexpr uint32_t kRegions = 1U << 20;
inline constexpr uint32_t kWindows = 1U << 18;
inline constexpr uint32_t kAddressHandles = 1U << 20;

inline constexpr uint32_t kQueueDepth = 1U << 15;
inline constexpr uint32_t kCqDepth = (1U << 22) - 1;
inline constexpr uint32_t kSges = 32;
inline constexpr uint32_t kInlineBytes = 1024;
inline constexpr uint32_t kOutstandingReads = 16;
inline constexpr uint32_t kCompletionVectors = 16;
inline constexpr uint64_t kMessageBytes = uint64_t{1} << 31;
inline constexpr uint32_t kMtuBytes = 4096;
/// The end of a process's address space, and so the largest region.
inline constexpr uint64_t kAddressEnd = uint64_t{1} << 47;
inline constexpr uint64_t kDeviceMemoryBytes = 1U << 20;

/// These two are per fabric.
inline constexpr uint32_t kMulticastGroups = 1024;
inline constexpr uint32_t kGroupMembers = 256;

inline constexpr uint8_t kPort = 1;

}  // namespace verbatim::limits
