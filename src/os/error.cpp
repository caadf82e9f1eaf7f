#include "os/error.h"

#include <system_error>

namespace verbatim {

void fail(int code, const std::string& cause) { throw Error(code, cause); }

void fail_to(int code, const std::string& action) {
  fail(code, "cannot " + action + ": " + std::generic_category().message(code));
}

}  // namespace verbatim
