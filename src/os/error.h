#pragma once

#include <cerrno>
#include <stdexcept>
#include <string>

namespace verbatim {

/// Why a control operation was refused: an errno value for programs, a sentence for people.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& cause) : std::runtime_error(cause), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

[[noreturn]] void fail(int code, const std::string& cause);

/// Throws "<action>: <the system's text for code>".
[[noreturn]] void fail_to(int code, const std::string& action);

inline void require(bool condition, const char* cause, int code = EINVAL) {
  if (!condition) fail(code, cause);
}

/// Passes on the result of os::sys(), or throws its error.
inline long checked(long result, const char* action) {
  if (result < 0) fail_to(static_cast<int>(-result), action);
  return result;
}

}  // namespace verbatim
