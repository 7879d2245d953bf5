#pragma once

#include <mpi.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "anygrid/core/range.hpp"
#include "backoff.hpp"

namespace anygrid {

/// One side of one message.
struct Posting {
  enum class Way { send, receive };
  Way way = Way::send;
  std::byte* data = nullptr;
  int bytes = 0;
  int peer = 0;
  int tag = 0;

  MPI_Request start(MPI_Comm ranks) const {
    MPI_Request request = MPI_REQUEST_NULL;
    if (way == Way::send) {
      MPI_Isend(data, bytes, MPI_BYTE, peer, tag, ranks, &request);
    } else {
      MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, ranks, &request);
    }
    return request;
  }
};

/// Moves the messages of all groups of this process. MPI advances only while it is being called, so
/// a thread that waits for one group drives them all, and a helper thread does so at other times.
class ProgressEngine {
 public:
  class Client {
   public:
    virtual ~Client() = default;
    /// Acts on finished transfers and posts further ones. Called with the lock held.
    virtual void advance() = 0;
  };

  ProgressEngine();
  ProgressEngine(const ProgressEngine&) = delete;
  ProgressEngine& operator=(const ProgressEngine&) = delete;
  ~ProgressEngine();

  /// Guards all clients' state, and is held for the next three calls.
  std::unique_lock<std::mutex> lock();

  void add(Client& client);

  /// Cancels the client's transfers.
  void remove(Client& client);

  /// `unfinished` counts the transfer until it is done.
  void post(Client& client, MPI_Comm ranks, const Posting& transfer, int& unfinished);

  /// Drives all groups until `done`, which is asked with the lock held.
  template <typename Done>
  void drive_until(const Done& done) {
    ++callers_;
    for (Backoff backoff;;) {
      std::unique_lock held(mutex_);
      const bool moved = !done() && poll();
      if (done()) break;
      held.unlock();
      backoff.pause(moved);
    }
    --callers_;
  }

 private:
  struct Posted {
    Client* client;
    int* unfinished;
    Posting::Way way;
  };

  bool poll();
  void forget_finished();
  void help();

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Client*> clients_;
  std::vector<MPI_Request> requests_;
  std::vector<Posted> posted_;  ///< Beside requests_.
  std::vector<int> finished_;
  std::atomic<int> callers_ = 0;  ///< Threads that drive or want the lock; the helper makes way.
  bool ending_ = false;
  std::thread helper_;
};

}  // namespace anygrid
