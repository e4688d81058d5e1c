#include "core/conveyor.hpp"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>

#include "core/fail.hpp"
#include "core/threads.hpp"

namespace tilewise {

struct Conveyor::State {
  void serve(int threads);
  void close();

  pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::function<void()>> chores;  // The first is in hand.
  std::exception_ptr error;
  bool closing = false;
  Threads server{[this] { close(); }};
};

Conveyor::Conveyor(int threads) : state_(std::make_unique<State>()) {
  state_->server.start([own = state_.get(), threads] { own->serve(threads); });
}

Conveyor::~Conveyor() {
  // After a fork, its thread is not here to unlock or leave anything.
  if (state_->process != getpid()) std::ignore = state_.release();
}

Conveyor::State& Conveyor::state() const {
  if (state_->process != getpid())
    fail(Fault::usage, "this run began before the process forked; begin it again in the child");
  return *state_;
}

void Conveyor::push(std::function<void()> chore) {
  State& own = state();
  const std::lock_guard lock(own.mutex);
  own.chores.push_back(std::move(chore));
  own.changed.notify_all();
}

Index Conveyor::unfinished() const {
  State& own = state();
  const std::lock_guard lock(own.mutex);
  return std::ssize(own.chores);
}

void Conveyor::wait(Index unfinished) {
  State& own = state();
  std::unique_lock lock(own.mutex);
  own.changed.wait(lock, [&] { return own.error || std::ssize(own.chores) <= unfinished; });
  if (own.error) std::rethrow_exception(own.error);
}

void Conveyor::State::close() {
  const std::lock_guard lock(mutex);
  closing = true;
  changed.notify_all();
}

void Conveyor::State::serve(int threads) {
  const Team team(threads);
  std::unique_lock lock(mutex);
  while (!error) {
    changed.wait(lock, [&] { return closing || !chores.empty(); });
    if (closing) return;
    const std::function<void()> chore = std::move(chores.front());
    lock.unlock();
    std::exception_ptr thrown;
    try {
      chore();
    } catch (...) {
      thrown = std::current_exception();
    }
    lock.lock();
    error = thrown;
    chores.pop_front();
    changed.notify_all();
  }
}

}  // namespace tilewise
