#pragma once

#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "fabric/location.h"
#include "os/fd.h"
#include "trace/reader.h"

/// A fabric has one event stream, so the commands that need it share a reader. That is a process of
/// its own, and ends with the last of them.
namespace verbatim::cli {

using ServiceMessage = std::vector<uint8_t>;

class StreamService {
 public:
  StreamService(const fabric::Location& location, os::Fd listener, trace::Detail detail);
  virtual ~StreamService() = default;

  void run();

 protected:
  /// A run is known by its command's pid, and may pass a file.
  virtual void begin(uint32_t /*run*/, os::Fd /*passed*/) {}
  /// Returns how many events there were.
  virtual size_t drain() = 0;
  /// The run's command is over, and its events have been drained.
  virtual void conclude(uint32_t run) = 0;

  trace::Reader& reader() { return *reader_; }
  /// Does nothing for a run that has concluded.
  void tell(uint32_t run, ServiceMessage message);

 private:
  struct Client {
    os::Fd socket;
    uint32_t run;
    /// A command that is stopped must not stop the others.
    std::deque<ServiceMessage> unsent;
    bool over = false;

    /// Returns whether all is sent that can ever be.
    bool flush();
  };

  void accept_all();
  void wait(os::Duration pause);
  void hear(Client& client);
  bool end_if_alone();

  fabric::Location location_;
  os::Fd listener_;
  trace::Detail detail_;
  std::optional<trace::Reader> reader_;
  std::list<Client> clients_;
};

/// One command's connection to a service.
class StreamClient {
 public:
  using Deliver = os::FunctionRef<void(const ServiceMessage&)>;

  /// Starts the service if need be. Once this returns, programs that open the device write to the
  /// stream, and those that this process starts are known as its own.
  StreamClient(const char* service, trace::Detail detail, const fabric::Location& location);

  void pass(const os::Fd& file) const { greet(file.get()); }

  /// Delivers the messages that have come.
  void follow(Deliver deliver) const;
  /// Delivers the rest. Returns false, having said why, if a process could not write to the stream.
  [[nodiscard]] bool finish(Deliver deliver) const;

 private:
  void greet(int passed) const;
  void receive(int flags, Deliver deliver) const;

  const char* service_;
  trace::Detail detail_;
  std::string unseen_;
  os::Fd socket_;
};

}  // namespace verbatim::cli
