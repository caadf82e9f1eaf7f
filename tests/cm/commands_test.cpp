// The device without librdmacm: commands that it no longer sends, and ones that it never would.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <random>
#include <thread>

#include "support/waiting.h"

namespace verbatim::test::commands {

class CmCommands : public testing::Test {
 protected:
  void TearDown() override { close(fd_); }

  /// Gives zero or an errno value.
  template <class Request>
  int run(uint32_t number, const Request& request, uint16_t room = 0,
          uint16_t size = sizeof(Request)) const {
    const struct {
      rdma_ucm_cmd_hdr header;
      Request request;
    } command{{number, size, room}, request};
    return write(fd_, &command, sizeof command) < 0 ? errno : 0;
  }
  template <class Response, class Request>
  Response ask(uint32_t number, Request request) const {
    Response response{};
    request.response = reinterpret_cast<uint64_t>(&response);
    EXPECT_EQ(run(number, request, sizeof response), 0);
    return response;
  }
  uint32_t create(uint16_t space) const {
    return ask<rdma_ucm_create_id_resp>(RDMA_USER_CM_CMD_CREATE_ID,
                                        rdma_ucm_create_id{.uid = 77, .ps = space})
        .id;
  }
  rdma_ucm_event_resp next_event() const {
    return ask<rdma_ucm_event_resp>(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{});
  }
  rdma_ucm_query_route_resp route_of(uint32_t id) const {
    return ask<rdma_ucm_query_route_resp>(RDMA_USER_CM_CMD_QUERY_ROUTE, rdma_ucm_query{.id = id});
  }

  int fd_ = open("/dev/infiniband/rdma_cm", O_RDWR | O_CLOEXEC);
  const sockaddr_in6 loopback_{AF_INET6, htons(7020), 0, IN6ADDR_LOOPBACK_INIT};
};

TEST_F(CmCommands, TheFormsForIpAloneStillWork) {
  const uint32_t id = create(RDMA_PS_UDP);
  EXPECT_EQ(route_of(id).node_guid, 0U);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{.addr = loopback_, .id = id}), 0);
  EXPECT_NE(route_of(id).node_guid, 0U);
  EXPECT_EQ(route_of(id).src_addr.sin6_port, loopback_.sin6_port);

  rdma_ucm_join_ip_mcast join{.uid = 88, .addr = loopback_, .id = id};
  join.addr.sin6_addr.s6_addr[0] = 0xff;
  join.addr.sin6_addr.s6_addr[1] = 0x05;
  ask<rdma_ucm_create_id_resp>(RDMA_USER_CM_CMD_JOIN_IP_MCAST, join);
  const rdma_ucm_event_resp joined = next_event();
  EXPECT_EQ(joined.uid, 88U);
  EXPECT_EQ(joined.param.ud.qp_num, 0xffffffU);

  EXPECT_EQ(run(RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip{{}, loopback_, id, 1000}), 0);
  EXPECT_EQ(next_event().uid, 77U);
  EXPECT_EQ(route_of(id).num_paths, 0U);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{id, 1000}), 0);
  EXPECT_EQ(next_event().status, 0U);
  const rdma_ucm_query_route_resp route = route_of(id);
  EXPECT_EQ(route.num_paths, 1U);
  EXPECT_EQ(route.ib_route[0].mtu, 5U);
  EXPECT_EQ(route.ib_route[0].pkey, 0xffff);
  EXPECT_EQ(
      ask<rdma_ucm_destroy_id_resp>(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{.id = id})
          .events_reported,
      3U);
}

TEST_F(CmCommands, MalformedOnesGetTheKernelsErrors) {
  const uint32_t id = create(RDMA_PS_TCP);
  const rdma_ucm_listen listen{id, 0};
  EXPECT_EQ(run(99, listen), EINVAL);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_GET_OPTION, listen), ENOSYS);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_LISTEN, listen, 0, 4), EINVAL);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_LISTEN, listen, 0, 400), EINVAL);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id + 1000, 0}), ENOENT);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{.ps = RDMA_PS_TCP}, 2), ENOSPC);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_CREATE_ID, rdma_ucm_create_id{.ps = RDMA_PS_TCP}, 4), EFAULT);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_BIND, rdma_ucm_bind{id, 4000}), EINVAL);
  EXPECT_EQ(run(RDMA_USER_CM_CMD_BIND, rdma_ucm_bind{id, 16, 0, {{{AF_UNIX}}}}), EAFNOSUPPORT);
}

/// Programs such as rping close their channel under the thread that waits on it.
TEST_F(CmCommands, AWaitOutlastsItsDescriptor) {
  std::atomic<pid_t> waiter = 0;
  std::atomic<bool> returned = false;
  std::thread thread([&] {
    waiter = gettid();
    rdma_ucm_event_resp event{};
    run(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{reinterpret_cast<uint64_t>(&event)},
        sizeof event);
    returned = true;
  });
  const auto is_in = [&](long call) {
    long current = -1;
    std::ifstream("/proc/self/task/" + std::to_string(waiter) + "/syscall") >> current;
    return current == call;
  };
  EXPECT_TRUE(eventually([&] { return is_in(SYS_recvfrom); }));
  // This wakes it as an event would that has gone by the time it looks.
  send(fd_, "", 1, 0);
  close(std::exchange(fd_, -1));
  EXPECT_TRUE(eventually([&] { return returned || is_in(SYS_pause); }));
  EXPECT_FALSE(returned);
  pthread_cancel(thread.native_handle());
  thread.join();
}

/// Any sequence of well-formed commands on a few ids, which keep connecting to each other.
TEST_F(CmCommands, AnyOrderEndsInAnAnswerOrAnError) {
  fcntl(fd_, F_SETFL, O_NONBLOCK);
  std::mt19937 random(1);
  std::array<uint32_t, 6> ids{};
  std::array<std::byte, 1024> answer{};
  const auto place = reinterpret_cast<uint64_t>(answer.data());
  int requests = 0;
  const auto any_command = [&](uint32_t& id) {
    const rdma_ucm_conn_param parameters{.qp_num = id, .valid = random() % 4 != 0};
    switch (random() % 16) {
      case 0: {
        const int error = run(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{place, id}, 4);
        id = create(random() % 4 == 0 ? RDMA_PS_UDP : RDMA_PS_TCP);
        return error;
      }
      case 1: {
        const int error = run(RDMA_USER_CM_CMD_BIND_IP, rdma_ucm_bind_ip{0, loopback_, id});
        return error != 0 ? error : run(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{id, 2});
      }
      case 2:
      case 3:
        run(RDMA_USER_CM_CMD_RESOLVE_IP, rdma_ucm_resolve_ip{{}, loopback_, id, 1});
        run(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{id, 1000});
        return run(RDMA_USER_CM_CMD_CONNECT, rdma_ucm_connect{parameters, id});
      case 4:
      case 5: return run(RDMA_USER_CM_CMD_ACCEPT, rdma_ucm_accept{77, parameters, id});
      case 6: return run(RDMA_USER_CM_CMD_REJECT, rdma_ucm_reject{id});
      case 7: return run(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{id});
      case 8: return run(RDMA_USER_CM_CMD_NOTIFY, rdma_ucm_notify{id, 4});
      case 9: return run(RDMA_USER_CM_CMD_MIGRATE_ID, rdma_ucm_migrate_id{place, id}, 4);
      case 10:
        return run(RDMA_USER_CM_CMD_INIT_QP_ATTR,
                   rdma_ucm_init_qp_attr{place, id, static_cast<uint32_t>(random() % 5)}, 1024);
      default: break;
    }
    rdma_ucm_event_resp event{};
    const int error = run(RDMA_USER_CM_CMD_GET_EVENT,
                          rdma_ucm_get_event{reinterpret_cast<uint64_t>(&event)}, sizeof event);
    if (error == 0 && event.event == 4) {
      run(RDMA_USER_CM_CMD_DESTROY_ID, rdma_ucm_destroy_id{place, std::exchange(id, event.id)}, 4);
      ++requests;
    }
    return error;
  };
  for (int step = 0; step < 20'000; ++step) {
    const int error = any_command(ids.at(random() % ids.size()));
    ASSERT_TRUE(error == 0 || error == EINVAL || error == ENOENT || error == EAGAIN ||
                error == EADDRINUSE || error == EISCONN)
        << "step " << step << ": " << error;
  }
  EXPECT_GT(requests, 0);
}

}  // namespace verbatim::test::commands
