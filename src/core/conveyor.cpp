#include "core/conveyor.hpp"

namespace tilewise {

Conveyor::Conveyor(int threads) : thread_(start_thread([this, threads] { serve(threads); })) {}

Conveyor::~Conveyor() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Conveyor::push(std::function<void()> chore) {
  const std::lock_guard lock(mutex_);
  chores_.push_back(std::move(chore));
  changed_.notify_all();
}

void Conveyor::wait(Index unfinished) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return error_ || std::ssize(chores_) <= unfinished; });
  if (error_) std::rethrow_exception(error_);
}

void Conveyor::serve(int threads) {
  const Team team(threads);
  std::unique_lock lock(mutex_);
  while (!error_) {
    changed_.wait(lock, [&] { return closing_ || !chores_.empty(); });
    if (closing_) return;
    const std::function<void()> chore = std::move(chores_.front());
    lock.unlock();
    std::exception_ptr error;
    try {
      chore();
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    error_ = error;
    chores_.pop_front();
    changed_.notify_all();
  }
}

}  // namespace tilewise
