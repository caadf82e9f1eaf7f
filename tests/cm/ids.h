#pragma once

#include <netdb.h>
#include <rdma/rdma_cma.h>

#include <cstring>

#include "support/peer.h"

/// librdmacm as the tests use it. Set-up that fails throws, which fails the test.

inline void PrintTo(rdma_cm_event_type type, std::ostream* out) { *out << rdma_event_str(type); }

namespace verbatim::test {

/// The errno of a call that gives -1, or else zero.
inline int error_of(long result) { return result < 0 ? errno : 0; }

struct Ip {
  Ip(const std::string& text, uint16_t port = 0) {
    const addrinfo hints{.ai_flags = AI_NUMERICHOST};
    addrinfo* found = nullptr;
    must(getaddrinfo(text.c_str(), std::to_string(port).c_str(), &hints, &found) == 0 ? 0 : EINVAL);
    std::memcpy(&storage, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
  }
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage{};
};

inline std::string text_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

/// A copy of an event that has been acknowledged.
struct CmEvent : rdma_cm_event {
  Bytes data;
};

class Events {
 public:
  Events() : channel_(rdma_create_event_channel(), rdma_destroy_event_channel) {
    must(channel_ ? 0 : -1);
  }

  rdma_event_channel* get() const { return channel_.get(); }
  int fd() const { return channel_->fd; }

  CmEvent next(const Here& where = Here::current()) const {
    must(is_readable(fd(), kPatience) ? 0 : ETIMEDOUT, where);
    rdma_cm_event* event = nullptr;
    must(rdma_get_cm_event(get(), &event), where);
    const auto* data = static_cast<const uint8_t*>(event->param.conn.private_data);
    CmEvent copy{*event, {data, data + event->param.conn.private_data_len}};
    must(rdma_ack_cm_event(event), where);
    return copy;
  }
  CmEvent expect(rdma_cm_event_type type, const Here& where = Here::current()) const {
    CmEvent event = next(where);
    if (event.event == type) return event;
    throw std::runtime_error(describe(where) + ": got " + rdma_event_str(event.event) +
                             " with status " + std::to_string(event.status));
  }

 private:
  std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_;
};

/// An id with a channel of its own, and a QP if it has been given one.
class Id {
 public:
  explicit Id(rdma_port_space space = RDMA_PS_TCP) {
    must(rdma_create_id(events.get(), &id_, nullptr, space));
  }
  /// Takes over the id of a connect request.
  explicit Id(const CmEvent& request) : id_(request.id) {
    must(rdma_migrate_id(id_, events.get()));
  }
  Id(Id&& other) noexcept
      : events(std::move(other.events)), id_(std::exchange(other.id_, nullptr)) {}
  ~Id() { destroy(); }

  static Id listening(Ip address, rdma_port_space space = RDMA_PS_TCP, int backlog = 0) {
    Id id(space);
    must(rdma_bind_addr(id, address.get()));
    must(rdma_listen(id, backlog));
    return id;
  }
  /// With a route and a QP.
  static Id towards(Ip address, rdma_port_space space = RDMA_PS_TCP) {
    Id id(space);
    id.resolve(address);
    id.create_qp();
    return id;
  }
  static Id connecting(Ip address, rdma_port_space space = RDMA_PS_TCP) {
    Id id = towards(address, space);
    must(rdma_connect(id, nullptr));
    return id;
  }

  void resolve(Ip address) const {
    must(rdma_resolve_addr(id_, nullptr, address.get(), kPatience.count()));
    events.expect(RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_resolve_route(id_, kPatience.count()));
    events.expect(RDMA_CM_EVENT_ROUTE_RESOLVED);
  }
  void create_qp() const {
    ibv_qp_init_attr attributes{.cap = {4, 4, 1, 1}, .qp_type = id_->qp_type};
    must(rdma_create_qp(id_, nullptr, &attributes));
  }
  /// For a listener: the next request's id, with a QP.
  Id take_request() const {
    Id id(events.expect(RDMA_CM_EVENT_CONNECT_REQUEST));
    id.create_qp();
    return id;
  }
  Id accept() const {
    Id id = take_request();
    must(rdma_accept(id, nullptr));
    return id;
  }
  void destroy() {
    if (id_ == nullptr) return;
    if (id_->qp != nullptr) rdma_destroy_qp(id_);
    EXPECT_EQ(rdma_destroy_id(std::exchange(id_, nullptr)), 0);
  }

  uint16_t port() const { return be16toh(rdma_get_src_port(id_)); }
  operator rdma_cm_id*() const { return id_; }
  rdma_cm_id* operator->() const { return id_; }

  Events events;

 private:
  rdma_cm_id* id_ = nullptr;
};

/// Both ends of a connection within this process.
struct Connected {
  explicit Connected(const std::string& bound = "0.0.0.0", const std::string& asked = "127.0.0.1")
      : listener(Id::listening(bound)),
        client(Id::connecting({asked, listener.port()})),
        server(listener.accept()) {
    client.events.expect(RDMA_CM_EVENT_ESTABLISHED);
    server.events.expect(RDMA_CM_EVENT_ESTABLISHED);
  }

  Id listener;
  Id client;
  Id server;
};

/// A datagram arrives after room for its global header.
inline constexpr size_t kHeaderRoom = sizeof(ibv_grh);
inline constexpr uint32_t kMessageBytes = 100;

/// A receive that has been posted on an id's QP, for the message that send_message() sends.
class Expectation {
 public:
  explicit Expectation(const Id& id) : id_(id), memory_(id->pd) {
    post_receive(id->qp, memory_.sge(0, kPage));
  }
  void check() const {
    await_success(id_->recv_cq);
    const size_t offset = id_->qp_type == IBV_QPT_UD ? kHeaderRoom : 0;
    EXPECT_EQ(memory_.read(offset, kMessageBytes), pattern(kMessageBytes));
  }

 private:
  rdma_cm_id* id_;
  Region memory_;
};

/// A datagram goes where an event has said.
inline void send_message(const Id& id, std::optional<rdma_ud_param> to = std::nullopt) {
  const Region memory(id->pd);
  memory.write(0, pattern(kMessageBytes));
  Work work = Work::send(memory.sge(0, kMessageBytes));
  Owned<ibv_ah> address;
  if (to) {
    address = own(ibv_create_ah(id->pd, &to->ah_attr));
    work.to(address, to->qp_num, to->qkey);
  }
  work.post(id->qp);
  await_success(id->send_cq);
}

}  // namespace verbatim::test
