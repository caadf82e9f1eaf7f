#pragma once

#include <infiniband/umad.h>
#include <infiniband/umad_types.h>

#include <cstring>
#include <vector>

#include "support/peer.h"
#include "support/waiting.h"

/// A thin cover on the stock libibumad. The tests speak a vendor class that has RMPP.
namespace verbatim::test {

inline constexpr uint8_t kClass = 0x31;
inline constexpr uint32_t kOui = 0x025642;
inline constexpr uint8_t kGet = UMAD_METHOD_GET;
inline constexpr uint8_t kSet = UMAD_METHOD_SET;
inline constexpr uint8_t kGetResponse = UMAD_METHOD_GET_RESP;
inline constexpr uint64_t kServesGet = 1U << kGet;
inline constexpr uint64_t kServesSet = 1U << kSet;
inline constexpr size_t kHeaders = offsetof(umad_vendor_packet, data);
inline constexpr int kLongMs = kPatience.count();

/// This process's port, as others address it. Only RoCE needs the GRH.
inline ib_mad_addr_t own_address() {
  umad_port_t port{};
  must(-umad_get_port("vbt0", 1, &port));
  ib_mad_addr_t address{
      .qpn = htobe32(1), .qkey = htobe32(UMAD_QKEY), .lid = htobe16(port.base_lid)};
  address.grh_present = std::string_view(port.link_layer) == "Ethernet";
  address.ib_gid.global = {port.gid_prefix, port.port_guid};
  umad_release_port(&port);
  return address;
}

/// What one read or write carries: the device's header, and a MAD.
class Buffer {
 public:
  explicit Buffer(size_t size = 256)
      : size_(size), bytes_(sizeof(ib_user_mad) + std::max<size_t>(size, 256)) {}
  Buffer(const ib_mad_addr_t& to, uint8_t method, uint64_t tid, size_t size = 256) : Buffer(size) {
    header().addr = to;
    mad().mad_hdr = {.base_version = 1,
                     .mgmt_class = kClass,
                     .class_version = 1,
                     .method = method,
                     .tid = htobe64(tid)};
    for (int i = 0; i < 3; ++i) mad().oui[i] = kOui >> (16 - 8 * i);
    for (size_t i = kHeaders; i < size; ++i) at(i) = pattern(i);
  }

  ib_user_mad& header() { return *reinterpret_cast<ib_user_mad*>(bytes_.data()); }
  umad_vendor_packet& mad() { return reinterpret_cast<umad_vendor_packet&>(at(0)); }
  int& size() { return size_; }
  uint64_t tid() { return be64toh(mad().mad_hdr.tid); }

  Buffer& rmpp(uint8_t type = 1, uint8_t flags = 0, uint32_t segment = 0, uint32_t length = 0,
               uint8_t status = 0) {
    mad().rmpp_hdr = {
        1, type, static_cast<uint8_t>(1 | flags), status, htobe32(segment), htobe32(length)};
    return *this;
  }
  Buffer response(size_t size = 256) { return {header().addr, kGetResponse, tid(), size}; }
  bool has_pattern(int size) {
    for (size_t i = kHeaders; i < static_cast<size_t>(size_); ++i) {
      if (at(i) != pattern(i)) return false;
    }
    return size == size_;
  }

 private:
  static uint8_t pattern(size_t index) { return index * 2654435761U >> 13; }
  uint8_t& at(size_t index) { return bytes_[sizeof(ib_user_mad) + index]; }

  int size_;
  std::vector<uint8_t> bytes_;
};

/// An open port. Calls that may be refused give minus an errno value.
class Umad {
 public:
  enum Rmpp : uint8_t { kAutomatic, kNone, kOwn };

  Umad() : fd_(umad_open_port("vbt0", 1)) { must(-std::min(fd_, 0)); }
  Umad(const Umad&) = delete;
  ~Umad() { umad_close_port(fd_); }

  int fd() const { return fd_; }

  int add(umad_reg_attr request) const {
    uint32_t id = 0;
    const int error = umad_register2(fd_, &request, &id);
    return error == 0 ? static_cast<int>(id) : -error;
  }
  int add(uint64_t methods = 0, Rmpp rmpp = kAutomatic) const {
    return add(
        {kClass, 1, rmpp == kOwn ? uint32_t{UMAD_USER_RMPP} : 0, {methods}, kOui, rmpp != kNone});
  }

  int send(int client, Buffer buffer, int timeout_ms = 0, int retries = 0) const {
    const int result = umad_send(fd_, client, &buffer.header(), buffer.size(), timeout_ms, retries);
    return result == 0 ? 0 : -errno;
  }

  /// Grows its buffer after a short read, as OpenSM does. Throws if nothing comes.
  Buffer receive(const Here& where = Here::current()) const {
    Buffer buffer;
    int result = umad_recv(fd_, &buffer.header(), &buffer.size(), kLongMs);
    if (result == -ENOSPC) {
      buffer = Buffer(buffer.size());
      result = umad_recv(fd_, &buffer.header(), &buffer.size(), 0);
    }
    must(-std::min(result, 0), where);
    return buffer;
  }

  /// The upper half of a client's TIDs, as this host's own "unsupported" answer shows it.
  uint32_t number_of(int client) const {
    Buffer unclaimed(own_address(), kGet, 0);
    unclaimed.mad().mad_hdr.class_version = 99;
    must(-send(client, unclaimed, kLongMs));
    return receive().tid() >> 32;
  }

 private:
  int fd_;
};

}  // namespace verbatim::test
