// Usage: connections COUNT AT_ONCE
// Connects two processes COUNT times through librdmacm, with up to AT_ONCE attempts under way, and
// prints the microseconds that each connection adds. Everything from rdma_create_id() to both
// sides' ESTABLISHED counts, the making of both QPs included.

#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>

namespace {

constexpr int kTimeoutMs = 2000;

void must(bool worked, const char* what) {
  if (worked) return;
  std::perror(what);
  std::exit(1);
}

class Side {
 public:
  Side() { must(channel_ != nullptr, "rdma_create_event_channel"); }

  rdma_cm_id* create_id() const {
    rdma_cm_id* id = nullptr;
    must(rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP) == 0, "rdma_create_id");
    return id;
  }

  /// Takes every id forward until one is connected.
  void await_connection() {
    for (;;) {
      rdma_cm_event* event = nullptr;
      must(rdma_get_cm_event(channel_, &event) == 0, "rdma_get_cm_event");
      const rdma_cm_event copy = *event;
      rdma_ack_cm_event(event);
      if (copy.event == RDMA_CM_EVENT_ESTABLISHED) return;
      must(next_step(copy) == 0, rdma_event_str(copy.event));
    }
  }

 private:
  int next_step(const rdma_cm_event& event) {
    switch (event.event) {
      case RDMA_CM_EVENT_ADDR_RESOLVED: return rdma_resolve_route(event.id, kTimeoutMs);
      case RDMA_CM_EVENT_ROUTE_RESOLVED: return rdma_connect(with_qp(event.id), nullptr);
      case RDMA_CM_EVENT_CONNECT_REQUEST: return rdma_accept(with_qp(event.id), nullptr);
      default: return -1;
    }
  }

  rdma_cm_id* with_qp(rdma_cm_id* id) {
    if (cq_ == nullptr) cq_ = ibv_create_cq(id->verbs, 16, nullptr, nullptr, 0);
    ibv_qp_init_attr attributes{
        .send_cq = cq_, .recv_cq = cq_, .cap = {16, 16, 1, 1}, .qp_type = IBV_QPT_RC};
    must(rdma_create_qp(id, nullptr, &attributes) == 0, "rdma_create_qp");
    return id;
  }

  rdma_event_channel* channel_ = rdma_create_event_channel();
  ibv_cq* cq_ = nullptr;
};

/// Says its port, and says it again when it has all its connections.
void serve(int count, int pipe) {
  Side side;
  rdma_cm_id* listener = side.create_id();
  must(rdma_listen(listener, 0) == 0, "rdma_listen");
  const uint16_t port = rdma_get_src_port(listener);
  must(write(pipe, &port, sizeof port) > 0, "write");
  for (int done = 0; done < count; ++done) side.await_connection();
  must(write(pipe, &port, sizeof port) > 0, "write");
}

double microseconds_for(int count, int at_once, int pipe) {
  Side side;
  sockaddr_in server{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  must(read(pipe, &server.sin_port, sizeof server.sin_port) > 0, "the server has gone");
  const auto start = std::chrono::steady_clock::now();
  for (int begun = 0, done = 0; done < count; ++done) {
    for (; begun < count && begun - done < at_once; ++begun) {
      must(rdma_resolve_addr(side.create_id(), nullptr, reinterpret_cast<sockaddr*>(&server),
                             kTimeoutMs) == 0,
           "rdma_resolve_addr");
    }
    side.await_connection();
  }
  must(read(pipe, &server.sin_port, sizeof server.sin_port) > 0, "the server has gone");
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start)
      .count();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const int count = std::atoi(argv[1]);
  std::array<int, 2> ends{};
  must(pipe(ends.data()) == 0, "pipe");
  if (fork() == 0) {
    serve(count, ends[1]);
    return 0;
  }
  close(ends[1]);
  std::printf("%.1f\n", microseconds_for(count, std::atoi(argv[2]), ends[0]) / count);
  wait(nullptr);
}
