#pragma once

#include "os/mapping.h"

namespace verbatim {

/// One of the product's huge shared structures, all zeros as in a new fabric.
template <class Shared>
class Sparse {
 public:
  Shared& operator*() const { return *memory_.as<Shared>(); }
  Shared* operator->() const { return memory_.as<Shared>(); }

 private:
  os::Mapping memory_ = os::Mapping::zeros(sizeof(Shared));
};

}  // namespace verbatim
