// Usage: await_listener tcp|udp PORT
// Returns once something on the fabric listens on that port of 127.0.0.1, without disturbing it.
// It asks for a UC connection, which a listener's CM refuses with another reason than "no service".

#include <infiniband/ib.h>
#include <rdma/rdma_cma.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kNoService = 8;

void must(int result, const char* what) {
  if (result == 0) return;
  std::perror(what);
  std::exit(1);
}

int reason_for_refusing(uint64_t service) {
  // A port that is named by its GID can be asked for any service, with an IP header of our own.
  sockaddr_ib own_port{AF_IB, 0xffff, 0, {}, htobe64(service), UINT64_MAX};
  own_port.sib_addr.sib_raw[15] = 1;
  rdma_addrinfo target{.ai_qp_type = IBV_QPT_UC,
                       .ai_port_space = RDMA_PS_IB,
                       .ai_dst_len = sizeof own_port,
                       .ai_dst_addr = reinterpret_cast<sockaddr*>(&own_port)};
  rdma_cm_id* id = nullptr;
  must(rdma_create_ep(&id, &target, nullptr, nullptr), "rdma_create_ep");
  std::array<uint8_t, 36> header{0, 0x40};
  header[32] = 127;
  header[35] = 1;
  rdma_conn_param parameters{header.data(), header.size()};
  must(rdma_connect(id, &parameters) != 0 && errno == ECONNREFUSED ? 0 : -1, "rdma_connect");
  const int reason = id->event->status;
  rdma_destroy_ep(id);
  return reason;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const uint64_t space = std::strcmp(argv[1], "udp") == 0 ? RDMA_IB_IP_PS_UDP : RDMA_IB_IP_PS_TCP;
  while (reason_for_refusing(space | std::strtoul(argv[2], nullptr, 10)) == kNoService) continue;
}
