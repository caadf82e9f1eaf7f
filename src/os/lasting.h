#pragma once

namespace verbatim::os {

/// For a `constinit` global that is never destroyed, since a program's threads may be inside verbs
/// while it exits.
template <class T>
union Lasting {
  constexpr Lasting() : value() {}
  ~Lasting() {}  // NOLINT(modernize-use-equals-default): that would be deleted in a union.

  T value;
};

}  // namespace verbatim::os
