#include "progress_engine.hpp"

namespace anygrid {
namespace {

constexpr std::size_t kUsualTransfers = 1024;

// Waking a sleeping thread costs more than a small sum, so the helper lingers between operations.
constexpr double kLingerSeconds = 0.02;

}  // namespace

ProgressEngine::ProgressEngine() {
  requests_.reserve(kUsualTransfers);
  posted_.reserve(kUsualTransfers);
  finished_.reserve(kUsualTransfers);
}

ProgressEngine::~ProgressEngine() {
  {
    const auto held = lock();
    ending_ = true;
  }
  wake_.notify_one();
  if (helper_.joinable()) helper_.join();
}

std::unique_lock<std::mutex> ProgressEngine::lock() {
  ++callers_;
  std::unique_lock held(mutex_);
  --callers_;
  return held;
}

void ProgressEngine::add(Client& client) {
  clients_.push_back(&client);
  if (!helper_.joinable()) helper_ = std::thread([this] { help(); });
}

void ProgressEngine::remove(Client& client) {
  std::erase(clients_, &client);
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (posted_[i].client != &client) continue;
    if (posted_[i].way == Posting::Way::receive) MPI_Cancel(&requests_[i]);
    MPI_Request_free(&requests_[i]);
  }
  forget_finished();
}

void ProgressEngine::post(Client& client, MPI_Comm ranks, const Posting& transfer,
                          int& unfinished) {
  if (requests_.empty()) wake_.notify_one();
  requests_.push_back(transfer.start(ranks));
  posted_.push_back({&client, &unfinished, transfer.way});
  ++unfinished;
}

bool ProgressEngine::poll() {
  int count = 0;
  finished_.resize(requests_.size());
  // Open MPI reports what one call has finished only at the next.
  for (int call = 0; call < 2 && count == 0; ++call) {
    MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, finished_.data(),
                 MPI_STATUSES_IGNORE);
  }
  if (count == 0 || count == MPI_UNDEFINED) return false;
  forget_finished();
  for (Client* client : clients_) client->advance();
  return true;
}

void ProgressEngine::forget_finished() {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] == MPI_REQUEST_NULL) {
      --*posted_[i].unfinished;
    } else {
      requests_[kept] = requests_[i];
      posted_[kept++] = posted_[i];
    }
  }
  requests_.resize(kept);
  posted_.resize(kept);
}

void ProgressEngine::help() {
  Backoff backoff(0);
  Stopwatch since_work;
  while (true) {
    if (callers_ > 0) {
      nap(Backoff::kLongestNap);
      continue;
    }
    std::unique_lock held(mutex_);
    if (since_work.seconds() > kLingerSeconds) {
      wake_.wait(held, [this] { return ending_ || !requests_.empty(); });
    }
    if (ending_) return;
    if (requests_.empty()) {
      held.unlock();
      nap(Backoff::kLongestNap);
      continue;
    }
    const bool moved = poll();
    held.unlock();
    since_work = {};
    backoff.pause(moved);
  }
}

}  // namespace anygrid
