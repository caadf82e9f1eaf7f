#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <string_view>

namespace verbatim::fabric {

/// One `verbatim run` that has fault rules, a log or a requirement, and all that it starts. Zero is
/// none.
enum class SessionId : uint32_t {};

/// Holds a process's sessions, each followed by a comma.
inline constexpr const char* kSessionsVariable = "VERBATIM_SESSIONS";

/// The sessions that a process is in. There are several if one run starts another.
struct Sessions {
  std::array<SessionId, 4> ids{};

  static Sessions parse(std::string_view list) {
    Sessions sessions;
    for (SessionId& id : sessions.ids) {
      uint32_t number = 0;
      std::from_chars(list.begin(), list.end(), number);
      id = SessionId{number};
      list.remove_prefix(std::min(list.find(','), list.size() - 1) + 1);
    }
    return sessions;
  }

  bool any() const { return ids.front() != SessionId{}; }
  bool full() const { return ids.back() != SessionId{}; }
  bool include(SessionId id) const { return std::find(ids.begin(), ids.end(), id) != ids.end(); }
};

}  // namespace verbatim::fabric
