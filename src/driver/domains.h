#pragma once

#include "driver/device_context.h"

/// The objects that only group others.
namespace verbatim::driver {

/// A protection domain, or a parent domain that stands for one.
class Pd : public ibv_pd, public Object {
 public:
  static constexpr Kind kKind = Kind::kPd;

  explicit Pd(DeviceContext& device);
  Pd(DeviceContext& device, const ibv_parent_domain_init_attr& parent);

  void* public_handle() override { return static_cast<ibv_pd*>(this); }
  /// A domain is only a number, which a forked child may use too.
  void check_usable() const { owner().check_usable(); }

  nic::DomainId id() const { return id_; }
  bool is_parent() const { return is_parent_; }

 private:
  nic::DomainId id_;
  bool is_parent_ = false;
};

class ThreadDomain : public ibv_td, public Object {
 public:
  static constexpr Kind kKind = Kind::kThreadDomain;

  ThreadDomain(DeviceContext& device, const ibv_td_init_attr& attributes);
  void* public_handle() override { return static_cast<ibv_td*>(this); }
};

class XrcDomain : public ibv_xrcd, public Object {
 public:
  static constexpr Kind kKind = Kind::kXrcDomain;

  XrcDomain(DeviceContext& device, const ibv_xrcd_init_attr& attributes);
  ~XrcDomain() override;

  void* public_handle() override { return static_cast<ibv_xrcd*>(this); }
  nic::DomainId id() const { return id_; }

 private:
  nic::DomainId id_{};
  std::optional<os::FileId> file_;
};

}  // namespace verbatim::driver
