#pragma once

#include <infiniband/verbs.h>

#include <utility>

/// The set-up that every verbs program has. Each request is one verb, and nothing here orders
/// anything unless it says so.
namespace corpus {

/// If the condition is false the program goes on, and exits with status 1.
void expect(bool condition, const char* file = __builtin_FILE(), int line = __builtin_LINE());
/// If the condition is false the program ends at once, with status 2.
void require(bool condition, const char* file = __builtin_FILE(), int line = __builtin_LINE());

inline constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr unsigned kAllAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess;
inline constexpr unsigned kRelaxed = kAllAccess | IBV_ACCESS_RELAXED_ORDERING;

inline constexpr unsigned kUnsignaled = 0;
inline constexpr unsigned kSignaled = IBV_SEND_SIGNALED;
inline constexpr unsigned kFenced = kSignaled | IBV_SEND_FENCE;
inline constexpr unsigned kInline = kSignaled | IBV_SEND_INLINE;

class Side;

struct Remote {
  uint64_t address;
  uint32_t rkey;

  Remote operator+(size_t offset) const { return {address + offset, rkey}; }
};

class Region {
 public:
  Region(Side& side, void* start, size_t size, unsigned access = kAllAccess);
  Region(Side& side, auto& object) : Region(side, &object, sizeof object) {}
  Region(const Region&) = delete;
  /// Waits for the other side to finish too, so that no request outlives the region.
  ~Region();

  void deregister();
  /// Deregisters, and registers the range that is given.
  void renew(void* start, size_t size);

  ibv_sge bytes(size_t offset, size_t size) const;
  ibv_sge of(const auto& part) const {
    return {reinterpret_cast<uintptr_t>(&part), sizeof part, mr->lkey};
  }
  Remote remote() const { return {reinterpret_cast<uintptr_t>(mr->addr), mr->rkey}; }

  ibv_mr* mr;

 private:
  Side& side_;
};

/// A scatter list.
struct Segments {
  Segments() = default;
  Segments(const Region& whole) : Segments(whole.bytes(0, whole.mr->length)) {}
  Segments(ibv_sge only) : list{only}, count(1) {}
  Segments(ibv_sge first, ibv_sge second) : list{first, second}, count(2) {}

  ibv_sge list[2] = {};
  int count = 0;
};

/// Polls until there is a completion, whatever its status.
ibv_wc next_completion(ibv_cq* cq);

struct QpOptions {
  ibv_qp_type type = IBV_QPT_RC;
  bool extended = false;  // Posts through ibv_wr_*.
  uint32_t depth = 16;
  uint8_t rnr_retry = 7;
  unsigned access = kRemoteAccess;
  ibv_cq* send_cq = nullptr;  // By default each queue has a CQ of its own.
  ibv_cq* receive_cq = nullptr;
  ibv_srq* srq = nullptr;
};

/// Posts give the verb's result.
class Qp {
 public:
  struct Address {
    uint32_t lid;
    uint32_t number;
  };

  Qp(Side& side, QpOptions options);
  Address address() const;
  void connect(Address peer);

  int send(Segments from, unsigned flags = kSignaled);
  int write(Segments from, Remote to, unsigned flags = kSignaled);
  int write_with_immediate(Segments from, Remote to, unsigned flags = kSignaled);
  int read(Segments into, Remote from, unsigned flags = kSignaled);
  int fetch_add(Segments result, Remote word, uint64_t addend, unsigned flags = kSignaled);
  int compare_swap(Segments result, Remote word, uint64_t expected, uint64_t desired,
                   unsigned flags = kSignaled);
  int receive(Segments into = {});

  /// Poll that many completions, and expect success.
  void await_sends(int count = 1);
  void await_receives(int count = 1);

  /// Moves the QP to the error state, which flushes its requests.
  void fail();

  ibv_qp* qp;

 private:
  int post(ibv_send_wr request, Segments segments, unsigned flags);
  int post_extended(const ibv_send_wr& request);

  QpOptions options_;
  ibv_ah* path_ = nullptr;
  uint32_t peer_number_ = 0;
};

/// An open device, and a socket to the other side.
class Side {
 public:
  Side(bool is_client, int socket);

  ibv_cq* create_cq(int entries, ibv_comp_channel* channel = nullptr) const;
  ibv_srq* create_srq(uint32_t depth) const;
  /// A QP connected to the one that the other side makes with the same call.
  Qp connect(QpOptions options = {});
  /// Two QPs of this side, connected to each other.
  std::pair<Qp, Qp> loop(QpOptions first = {}, QpOptions second = {});

  // Messages over the socket.
  void offer(Remote memory) { put(&memory, sizeof memory); }
  void offer(const Region& region) { offer(region.remote()); }
  Remote take_offer();
  void tell() { put("!", 1); }
  void hear();
  void meet();
  /// Meets the other side for the last time. Further calls do nothing.
  void finish();

  const bool is_client;
  ibv_context* context;
  ibv_pd* pd;

 private:
  void put(const void* bytes, size_t size) const;
  void get(void* bytes, size_t size) const;

  int socket_;
};

}  // namespace corpus
