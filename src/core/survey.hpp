#pragma once

#include <functional>
#include <memory>

#include "core/job.hpp"
#include "core/process_lock.hpp"

namespace tilewise {

/// Something learnt from the whole of an image, such as its statistics. The first run that needs it
/// measures it within its own budget, and later runs find it known. Copies share the result. A
/// result that is a list also goes into the notebook of a run that can be resumed.
template <class Result>
class Survey {
 public:
  /// Returns the result. Call it once the budget is settled.
  using Measure = std::function<std::shared_ptr<const Result>()>;
  /// Claims memory, and returns what measures.
  using Planner = std::function<std::function<Result()>(Job&)>;

  explicit Survey(Planner plan) : state_(std::make_shared<State>(std::move(plan))) {}

  /// Null until some run has measured it.
  std::shared_ptr<const Result> known() const {
    const ProcessLock lock;
    return state_->result;
  }

  Measure open(Job& job) const {
    return job.with_notes([&](const Notes& notes) -> Measure {
      if constexpr (std::ranges::contiguous_range<Result>) {
        if (auto noted = notes.read<typename Result::value_type>())
          return [result = std::make_shared<const Result>(std::move(*noted))] { return result; };
        return [notes, measure = plan(job)] {
          auto result = measure();
          notes.write(*result);
          return result;
        };
      }
      return plan(job);
    });
  }

 private:
  Measure plan(Job& job) const {
    if (auto result = known()) return [result] { return result; };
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

/// Plans a job that does nothing but measure.
template <class Result>
auto measuring(const Survey<Result>& survey) {
  return [survey](Job& job) { return [measure = survey.open(job)] { measure(); }; };
}

}  // namespace tilewise
