#include "cluster/exchange.hpp"

namespace tilewise {
namespace {

constexpr int kFailureTag = static_cast<int>(Tag::failure);
// Networks send this much at once, with no help from the sender later.
constexpr size_t kLongestLastWords = 2000;
constexpr double kSecondsBetweenLooks = 0.05;
// A fault that all ranks share is best told by the root, which may be a little behind.
constexpr double kSecondsToFailAlike = 1;

}  // namespace

Exchange::Exchange(std::function<bool()> interrupted) : interrupted_(std::move(interrupted)) {
  int provided = 0;
  if (mpi_.init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided) != MPI_SUCCESS ||
      provided < MPI_THREAD_SERIALIZED)
    fail(Fault::system, "MPI cannot start for several threads; use Open MPI 4 or later");
  check(mpi_.comm_set_errhandler(mpi_.world, mpi_.errors_return));
  check(mpi_.comm_rank(mpi_.world, &rank_));
}

void Exchange::check(int code) const {
  if (code == MPI_SUCCESS) return;
  std::string reason(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  mpi_.error_string(code, reason.data(), &length);
  fail(Fault::system, "MPI failed: {}; check the network between the ranks",
       reason.substr(0, length));
}

void Exchange::locked(const std::function<void()>& calls) {
  const std::lock_guard lock(mutex_);
  try {
    throw_if_over();
    calls();
  } catch (...) {
    is_abandoned_ = true;
    throw;
  }
}

void Exchange::complete(const std::function<void(Requests&)>& post) {
  Requests requests;
  int is_done = 0;
  const auto test = [&] {
    check(mpi_.testall(static_cast<int>(requests.size()), requests.data(), &is_done,
                       MPI_STATUSES_IGNORE));
  };
  locked([&] {
    post(requests);
    test();
  });
  for (const Patience patience; is_done == 0; locked(test)) patience.wait();
}

void Exchange::abandon() {
  const std::lock_guard lock(mutex_);
  is_abandoned_ = true;
}

void Exchange::look_for_failure() {
  if (rank_ != 0 || failure_ || is_abandoned_ || clock_.seconds() < next_look_) return;
  next_look_ = clock_.seconds() + kSecondsBetweenLooks;
  int is_there = 0;
  MPI_Message message = nullptr;
  MPI_Status status{};
  if (mpi_.improbe(MPI_ANY_SOURCE, kFailureTag, mpi_.world, &is_there, &message, &status) !=
          MPI_SUCCESS ||
      is_there == 0)
    return;
  std::string letter(2 * kLongestLastWords, '\0');
  if (mpi_.mrecv(letter.data(), static_cast<int>(letter.size()), mpi_.bytes, &message, &status) !=
      MPI_SUCCESS)
    return;
  const auto [kind, words] = Unpacker(letter).take<std::pair<Fault, std::string>>();
  failure_.emplace(kind, text("{} (rank {})", words, status.MPI_SOURCE));
  failed_at_ = clock_.seconds();
}

void Exchange::throw_if_over() {
  look_for_failure();
  if (failure_) throw Error(*failure_);
  if (is_abandoned_ || interrupted_()) fail(Fault::cancelled, "interrupted; no output was written");
}

bool Exchange::should_stop() {
  if (rank_ != 0 || clock_.seconds() < next_look_) return false;
  const std::lock_guard lock(mutex_);
  look_for_failure();
  return failure_ && clock_.seconds() > failed_at_ + kSecondsToFailAlike;
}

std::optional<Error> Exchange::failure_elsewhere() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

void Exchange::tell_root(const Error& error) {
  const std::lock_guard lock(mutex_);
  is_abandoned_ = true;
  last_words_ = packed(error.kind(), std::string(error.what()).substr(0, kLongestLastWords));
  MPI_Request request = nullptr;
  mpi_.isend(last_words_.data(), static_cast<int>(last_words_.size()), mpi_.bytes, 0, kFailureTag,
             mpi_.world, &request);
}

}  // namespace tilewise
