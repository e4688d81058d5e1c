#pragma once

#include <functional>
#include <memory>

#include "pipeline/job.hpp"
#include "platform/process_lock.hpp"

namespace tilewise {

/// A statistic of a whole image. The first run that needs it computes it within its own budget, and
/// later runs find it cached. Copies share the result. A result that is a list is also saved in the
/// state of a resumable run.
template <class Result>
class LazyStatistic {
 public:
  /// Returns the result. Call it after `Budget::resolve`.
  using Measure = std::function<std::shared_ptr<const Result>()>;
  /// Claims memory, and returns the function that computes the statistic.
  using Planner = std::function<std::function<Result()>(Job&)>;

  explicit LazyStatistic(Planner plan) : state_(std::make_shared<State>(std::move(plan))) {}

  /// Returns null until some run has computed the statistic.
  std::shared_ptr<const Result> cached() const {
    const ProcessLock lock;
    return state_->result;
  }

  Measure open(Job& job) const {
    return job.with_resume_slot([&](const ResumeSlot& slot) -> Measure {
      if constexpr (std::ranges::contiguous_range<Result>) {
        if (auto saved = slot.read<typename Result::value_type>())
          return [result = std::make_shared<const Result>(std::move(*saved))] { return result; };
        return [slot, measure = plan(job)] {
          auto result = measure();
          slot.write(*result);
          return result;
        };
      }
      return plan(job);
    });
  }

 private:
  Measure plan(Job& job) const {
    if (auto result = cached()) return [result] { return result; };
    return [state = state_, measure = state_->plan(job)] {
      auto result = std::make_shared<const Result>(measure());
      const ProcessLock lock;
      if (!state->result) state->result = result;
      return state->result;
    };
  }

  struct State {
    Planner plan;
    std::shared_ptr<const Result> result;
  };
  std::shared_ptr<State> state_;
};

/// Plans a job that only computes the statistic.
template <class Result>
auto measuring_job(const LazyStatistic<Result>& statistic) {
  return [statistic](Job& job) { return [measure = statistic.open(job)] { measure(); }; };
}

}  // namespace tilewise
