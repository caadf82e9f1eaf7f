#include "mad/umad_file.h"

#include <sys/ioctl.h>

#include "trace/writer.h"

namespace verbatim::mad {
namespace {

template <class Request>
Request& ioctl_argument(void* argument) {
  require(argument != nullptr, "the ioctl needs an argument", EFAULT);
  return *static_cast<Request*>(argument);
}

}  // namespace

UmadFile::Slot::Slot(UmadFile& owner, uint32_t index, const ib_user_mad_reg_req2& request)
    : file(owner),
      id(index),
      only_rmpp_classes(request.rmpp_version != 0),
      client(*owner.port_, client_options(request, owner.port_->driver().link()), *this) {}

void UmadFile::Slot::received(Message message) {
  if (file.unread_.size() >= kMaxUnread && !message.head().header.is_response()) return;
  file.queue(*this, header_for(message.peer, file.port_->driver()), std::move(message.bytes));
}

void UmadFile::Slot::failed(const Failure& failure) {
  if (failure.cause != Failure::Cause::kTimeout) return;
  ib_user_mad_hdr header = header_for(failure.peer, file.port_->driver());
  header.status = ETIMEDOUT;
  header.timeout_ms = failure.patience.timeout / std::chrono::milliseconds(1);
  header.retries = failure.patience.retries;
  header.qkey = htobe32(raw(failure.peer.qkey));
  const auto mad = std::as_bytes(std::span(&failure.header, 1));
  file.queue(*this, header, {mad.begin(), mad.end()});
}

void UmadFile::queue(const Slot& slot, ib_user_mad_hdr header, std::vector<std::byte> mad) {
  header.id = slot.id;
  header.length = header_bytes() + mad.size();
  unread_.push_back({header, std::move(mad)});
  set_readable(true);
}

UmadFile::~UmadFile() {
  const Port::Turn turn(*port_);
  slots_ = {};
}

long UmadFile::read(std::span<std::byte> buffer) {
  const Port::Turn turn(*port_);
  if (buffer.size() < header_bytes()) return -EINVAL;
  if (unread_.empty()) return -EAGAIN;
  const auto& [header, mad] = unread_.front();
  const size_t room = buffer.size() - header_bytes();
  if (room < std::min(mad.size(), Mad::kBytes)) return -EINVAL;
  const bool fits = room >= mad.size();
  std::memcpy(buffer.data(), &header, header_bytes());
  std::memcpy(&buffer[header_bytes()], mad.data(), fits ? mad.size() : Mad::kBytes);
  if (!fits) return -ENOSPC;
  const long size = header.length;
  unread_.pop_front();
  trace::emit(trace::Acquired{trace::kManagementKey});
  set_readable(!unread_.empty());
  return size;
}

long UmadFile::write(std::span<const std::byte> buffer) {
  const Port::Turn turn(*port_);
  if (buffer.size() < header_bytes() + kRmppHeadersBytes) return -EINVAL;
  ib_user_mad_hdr header{};
  std::memcpy(&header, buffer.data(), header_bytes());
  const auto mad = buffer.subspan(header_bytes());
  if (header.id >= kMaxClients || mad.size() > Message::kMaxBytes) return -EINVAL;
  if (!slots_[header.id]) return -EIO;
  Slot& slot = *slots_[header.id];
  Message message{{mad.begin(), mad.end()}, destination_of(header, port_->driver())};
  if (slot.only_rmpp_classes && !uses_rmpp(message.head().header.mad_class)) return -EINVAL;
  if (trace::active()) {
    const Mad head = message.head();
    const TransactionId transaction = head.header.transaction;
    trace::emit_call(trace::MadSent{raw(transaction), raw(head.header.mad_class),
                                    raw(head.header.method),
                                    slot.client.transactions().is_duplicate(head, message.peer)});
    trace::emit(trace::Released{trace::kManagementKey});
  }
  refuse_siblings_response(slot, message);
  slot.client.transactions().send(std::move(message),
                                  {std::chrono::milliseconds(header.timeout_ms), header.retries},
                                  os::Clock::now());
  return static_cast<long>(buffer.size());
}

/// TIDs must be unique across the descriptor. Requests are, by their clients' numbers.
void UmadFile::refuse_siblings_response(Slot& sender, const Message& message) {
  const Mad mad = message.head();
  if (!mad.header.is_response() || sender.client.transactions().is_clients_own_rmpp(mad)) return;
  for (const std::unique_ptr<Slot>& slot : slots_) {
    require(!slot || !slot->client.transactions().collides(mad.header, message.peer),
            "a response with this TID and class is on its way there");
  }
}

uint32_t UmadFile::add_client(const ib_user_mad_reg_req2& request) {
  const uint32_t id = std::find(slots_.begin(), slots_.end(), nullptr) - slots_.begin();
  require(id < kMaxClients, "a descriptor has at most 32 clients", ENOMEM);
  slots_[id] = std::make_unique<Slot>(*this, id, request);
  return id;
}

long UmadFile::control(unsigned long request, void* argument) {
  const Port::Turn turn(*port_);
  switch (request) {
    case IB_USER_MAD_REGISTER_AGENT: {
      auto& registration = ioctl_argument<ib_user_mad_reg_req>(argument);
      registration.id = add_client(widen(registration));
      has_registered_ = true;
      return 0;
    }
    case IB_USER_MAD_REGISTER_AGENT2: {
      auto& registration = ioctl_argument<ib_user_mad_reg_req2>(argument);
      if ((registration.flags & ~IB_USER_MAD_REG_FLAGS_CAP) != 0) {
        registration.flags = IB_USER_MAD_REG_FLAGS_CAP;
        return -EINVAL;
      }
      registration.id = add_client(registration);
      has_pkey_index_ |= !std::exchange(has_registered_, true);
      return 0;
    }
    case IB_USER_MAD_UNREGISTER_AGENT: {
      const uint32_t id = ioctl_argument<uint32_t>(argument);
      if (id >= kMaxClients || !slots_[id]) return -EINVAL;
      slots_[id].reset();
      return 0;
    }
    case IB_USER_MAD_ENABLE_PKEY:
      if (has_registered_) return -EINVAL;
      has_pkey_index_ = true;
      return 0;
    default: return -ENOTTY;
  }
}

}  // namespace verbatim::mad
