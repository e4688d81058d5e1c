#include "threads/thread_pool.hpp"

#include <pthread.h>
#include <sys/resource.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "platform/machine.hpp"
#include "platform/sandbox.hpp"
#include "threads/work_recorder.hpp"

namespace tilewise {
namespace {

thread_local bool inside_loop = false;
thread_local int thread_limit = 0;  // 0: no limit.

struct Loop {
  const LoopBody& body;
  const Index count;
  const int threads;
  std::atomic<Index> next = 0;
  int joined = 1;                // Workers so far, the caller included. Under the pool's mutex.
  std::atomic<int> helping = 0;  // Pool threads still inside.
  std::atomic<bool> failed = false;
  std::exception_ptr error;

  void work(int worker) {
    inside_loop = true;
    try {
      for (Index item = next++; item < count; item = next++) body(item, worker);
    } catch (...) {
      next = count;
      if (!failed.exchange(true)) error = std::current_exception();
    }
    inside_loop = false;
  }
};

class Pool {
 public:
  void run(Loop& loop, int threads) {
    std::unique_lock lock = spin_lock(mutex_);
    start_up_to(threads - 1);
    open_.push_back(&loop);
    has_work_ = true;
    lock.unlock();
    work_posted_.notify_all();
    loop.work(0);

    lock = spin_lock(mutex_);
    close(loop);
    lock.unlock();
    const auto finished = [&] { return loop.helping == 0; };
    if (spin_until(finished)) return;
    lock.lock();
    helper_left_.wait(lock, finished);
  }

  void post(std::function<void()> work) {
    const std::unique_lock lock = spin_lock(mutex_);
    posted_.push_back(std::move(work));
    has_work_ = true;
    work_posted_.notify_one();
  }

  bool has_work() const { return has_work_; }

  void grow(int threads) {
    const std::lock_guard lock(mutex_);
    start_up_to(threads);
  }

 private:
  void start_up_to(int threads) {
    for (; threads_ < threads; ++threads_) start_thread([this] { serve(); }).detach();
  }

  void close(Loop& loop) {
    std::erase(open_, &loop);
    has_work_ = !open_.empty() || !posted_.empty();
  }

  [[noreturn]] void serve() {
    while (true) {
      const bool seen = spin_until([&] { return has_work_.load(); });
      std::unique_lock lock = spin_lock(mutex_);
      if (seen && !has_work_) continue;  // Another thread took the work, but more is likely.
      work_posted_.wait(lock, [&] { return has_work_.load(); });
      if (open_.empty()) {
        const std::function<void()> work = std::move(posted_.front());
        posted_.pop_front();
        has_work_ = !posted_.empty();
        lock.unlock();
        work();
        continue;
      }
      Loop& loop = *open_.front();
      const int worker = loop.joined++;
      if (loop.joined == loop.threads) close(loop);
      ++loop.helping;
      lock.unlock();

      loop.work(worker);

      lock = spin_lock(mutex_);
      close(loop);
      --loop.helping;
      lock.unlock();
      helper_left_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable work_posted_;
  std::condition_variable helper_left_;
  std::vector<Loop*> open_;  // Loops that can take another thread.
  std::deque<std::function<void()>> posted_;
  std::atomic<bool> has_work_ = false;
  int threads_ = 0;
};

// Pools are never destroyed. A forked child has none of its parent's threads and may find the
// mutex locked, so it abandons that pool.
Pool* shared_pool = new Pool;
thread_local Pool* own_pool = nullptr;
[[maybe_unused]] const int pool_fork_handler = pthread_atfork(nullptr, nullptr, [] {
  shared_pool = new Pool;
  own_pool = nullptr;
});

Pool& current_pool() { return own_pool != nullptr ? *own_pool : *shared_pool; }

}  // namespace

void parallel_for(int threads, Index count, const LoopBody& body) {
  const auto width = static_cast<int>(std::min<Index>(ScopedThreadLimit::limit(threads), count));
  if (width <= 1) {
    for (Index item = 0; item < count; ++item) body(item, 0);
    return;
  }
  if (WorkRecorder* recorder = WorkRecorder::current()) return recorder->run_loop(count, body);
  Loop loop{body, count, width};
  current_pool().run(loop, thread_limit > 0 ? threads : width);  // Other scopes need threads too.
  if (loop.error) std::rethrow_exception(loop.error);
}

void post(std::function<void()> work) { current_pool().post(std::move(work)); }
bool pool_has_work() { return current_pool().has_work(); }

void grow_pool(int threads) { current_pool().grow(threads); }

void work_in_background() {
  constexpr int kNiceness = 10;  // Under contention, this gets a tenth of a core.
  setpriority(PRIO_PROCESS, thread_id(),
              std::max(kNiceness, getpriority(PRIO_PROCESS, thread_id())));
  own_pool = new Pool;
}

ScopedThreadLimit::ScopedThreadLimit(int threads)
    : outer_(std::exchange(thread_limit, limit(threads))) {}
ScopedThreadLimit::~ScopedThreadLimit() { thread_limit = outer_; }

int ScopedThreadLimit::limit(int threads) {
  if (inside_loop) return 1;
  return thread_limit > 0 ? std::min(threads, thread_limit) : threads;
}

std::thread start_thread(std::function<void()> body) try {
  // A new thread inherits the signal mask of the thread that starts it.
  struct BlockSignals {
    sigset_t before{};
    BlockSignals() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } const blocked;
  return std::thread([run = std::move(body), pool = own_pool, sandbox = Sandbox::current()] {
    own_pool = pool;
    Sandbox::current() = sandbox;
    run();
  });
} catch (const std::system_error&) {
  throw SystemError("the system refused a thread")
      .with_hint(
          "raise its limits on memory and processes, or lower {} or a served model's instances",
          option("threads"));
}

}  // namespace tilewise
