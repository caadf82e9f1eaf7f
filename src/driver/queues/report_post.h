#pragma once

namespace verbatim::driver {

/// Ends a post verb, which names the request that failed.
template <class Request>
int report_post(int error, Request* stopped_at, Request** failed) {
  if (error != 0 && failed != nullptr) [[unlikely]] {
    *failed = stopped_at;
  }
  return error;
}

}  // namespace verbatim::driver
