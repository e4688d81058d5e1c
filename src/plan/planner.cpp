#include "plan/planner.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "plan/keeping.hpp"
#include "plan/pass_cost.hpp"

namespace tilewise {
namespace {

// Each route is offered this share of the memory that the next larger one took. It is worth pricing
// if it saves this share of the time of the next smaller one.
constexpr double kNextRouteShare = 0.8;
constexpr double kLeastRouteGain = 0.02;

bool has_same_tasks(const Pass& a, const Pass& b) {
  return std::ranges::equal(a.tasks, b.tasks, [](const Task& x, const Task& y) {
    return x.kind == y.kind && x.node == y.node && x.in_place == y.in_place;
  });
}

PlanRequest on_device(PlanRequest request, const Device& device) {
  request.device_seconds_per_byte = device.seconds_per_byte();
  return request;
}

}  // namespace

Planner::Planner(const Graph& graph, PlanRequest request, Device& device)
    : graph_(graph),
      request_(on_device(std::move(request), device)),
      prices_(prices_of(graph, request_, device)),
      choices_{plainest_choice(prices_)} {
  const double load =
      request_.rates.toll(request_.load).seconds(request_.threads) * request_.goal.batch;
  const std::vector<Box> boxes = footprints_of(graph, request_.goal);
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    double pixel = prices_[node].empty() ? load : HUGE_VAL;
    for (const Price& price : prices_[node])
      pixel = std::min(pixel, price.least_seconds_per_pixel());
    const double traffic =
        static_cast<double>(stored_bytes(graph.nodes[node], boxes[node], request_.goal.batch)) *
        seconds_to_fetch(request_, true);
    seconds_.push_back(traffic + static_cast<double>(boxes[node].volume()) * pixel);
  }
  routes_.push_back(request_.goal.by_layers ? route_of(outline_by_layers(graph, request_.goal))
                                            : route_for(0));
}

Planner::Route Planner::route_for(Index memory) {
  const Goal& goal = request_.goal;
  Outline outline = {choose_kept(graph_, request_, seconds_, memory)};
  outline.passes = make_passes(graph_, goal, outline.kept);
  outline.last_globals =
      globals_at(graph_, stages_of(graph_, goal), static_cast<int>(outline.passes.size()));
  return route_of(std::move(outline));
}

Planner::Route Planner::route_of(Outline outline) {
  Route route = {std::move(outline.kept)};
  for (const Kept& one : route.kept) {
    if (one.offset) route.kept_bytes = std::max(route.kept_bytes, *one.offset + one.bytes);
    route.halo_bytes = std::max(route.halo_bytes, one.halo_bytes());
  }
  for (Pass& pass : outline.passes) {
    route.globals.push_back(std::exchange(pass.globals, {}));
    const auto known = std::ranges::find_if(
        sweeps_, [&](const Sweeps& sweeps) { return has_same_tasks(sweeps.pass(), pass); });
    route.passes.push_back(known != sweeps_.end()
                               ? &*known
                               : &sweeps_.emplace_back(graph_, request_, std::move(pass)));
  }
  route.globals.push_back(std::move(outline.last_globals));
  return route;
}

// The least memory needs only the first of each, and a job that is refused needs no more.
void Planner::find_candidates() {
  if (std::exchange(has_all_candidates_, true)) return;
  for (Choice& choice : choices_for(graph_, request_, prices_)) {
    if (choice != choices_.front()) choices_.push_back(std::move(choice));
  }
  if (request_.goal.by_layers) return;
  std::vector<Route> found;
  for (Route route = route_for(kEndless); route.kept_bytes > 0;) {
    const auto less = static_cast<Index>(kNextRouteShare * static_cast<double>(route.kept_bytes));
    found.push_back(std::exchange(route, route_for(less)));
  }
  const auto seconds = [&](const Route& route) { return least_seconds(route, choices_.back()); };
  std::ranges::reverse(found);
  for (Route& route : found) {
    if (seconds(route) < (1 - kLeastRouteGain) * seconds(routes_.back()))
      routes_.push_back(std::move(route));
  }
}

// What stays allocated through all passes.
Index Planner::fixed_bytes(const Route& route, const Choice& choice) const {
  Index bytes = choice.bytes() + route.kept_bytes + route.halo_bytes;
  for (const Graph::Node& node : graph_.nodes) {
    if (node.global) bytes += global_bytes(node, request_.goal.batch);
  }
  return bytes;
}

double Planner::seconds_to_set_up(const Route& route, const Choice& choice) const {
  return seconds_to_prepare(choice.prepared_bytes, request_) +
         static_cast<double>(route.kept_bytes + choice.workspace_bytes) * request_.seconds_to_map();
}

double Planner::least_seconds(const Route& route, const Choice& choice) const {
  double seconds = seconds_to_set_up(route, choice);
  for (const Sweeps* pass : route.passes) seconds += pass->least_seconds(choice);
  return seconds;
}

Index Planner::least_bytes() {
  Index largest = 0;
  for (Sweeps* pass : routes_.front().passes)
    largest = std::max(largest, pass->least_bytes(choices_.front()));
  return fixed_bytes(routes_.front(), choices_.front()) + largest;
}

double Planner::least_seconds(const Route& route, const Choice& choice, Index bytes) const {
  const Index left = bytes - fixed_bytes(route, choice);
  double seconds = left >= 0 ? seconds_to_set_up(route, choice) : HUGE_VAL;
  for (Sweeps* pass : route.passes) {
    if (seconds < HUGE_VAL) seconds += pass->least_seconds(choice, left);
  }
  return seconds;
}

std::optional<Schedule> Planner::plan_with(const Route& route, const Choice& choice, Index bytes,
                                           Rings how) const {
  const Index fixed = fixed_bytes(route, choice);
  Schedule schedule = {
      .kept = route.kept, .kept_bytes = route.kept_bytes, .halo_bytes = route.halo_bytes};
  schedule.seconds = schedule.setup_seconds = seconds_to_set_up(route, choice);
  for (size_t i = 0; i < route.passes.size(); ++i) {
    std::optional<Pass> pass = route.passes[i]->fastest(choice, bytes - fixed, how);
    if (!pass) return std::nullopt;
    pass->globals = route.globals[i];
    if (pass->interior)
      trim_interior(choice.prices[pass->tasks[pass->leader].node].back()->method().tile, *pass);
    schedule.seconds += pass->seconds;
    schedule.sweep_bytes = std::max(schedule.sweep_bytes, pass->bytes);
    schedule.host_bytes = std::max(schedule.host_bytes, pass->host_bytes + route.halo_bytes);
    schedule.passes.push_back(std::move(*pass));
  }
  schedule.last_globals = route.globals.back();
  schedule.precision = request_.precision;
  schedule.workspace_bytes = choice.workspace_bytes;
  schedule.bytes = fixed + schedule.sweep_bytes;
  for (const std::vector<const Price*>& prices : choice.prices) {
    std::vector<Algorithm>& algorithms = schedule.algorithms.emplace_back();
    for (const Price* price : prices) algorithms.push_back(price->method().algorithm);
  }
  return schedule;
}

Grant Planner::least() {
  const Index bytes = least_bytes();
  return {bytes, request_.is_on_host() ? 0 : plan(bytes).host_bytes};
}

const Schedule& Planner::plan(const Grant& grant) {
  constexpr double kNextShare = 0.8;
  const Schedule* schedule = &plan(grant.bytes);
  for (Index bytes = schedule->bytes;
       schedule->host_bytes > grant.host_bytes && bytes > least_bytes();) {
    bytes = std::max(least_bytes(), static_cast<Index>(kNextShare * static_cast<double>(bytes)));
    schedule = &plan(bytes);
  }
  return *schedule;
}

const Schedule& Planner::plan(Index bytes) {
  // The best for a larger budget is also the best for any that it fits.
  if (const auto known = schedules_.lower_bound(bytes);
      known != schedules_.end() && known->second.bytes <= bytes)
    return known->second;
  find_candidates();
  // The candidate with the least bound on its time gets a closer one, until that is its true time.
  enum class Bound { arithmetic, ways, sketch, exact };
  struct Candidate {
    const Route* route;
    const Choice* choice;
    Bound bound = Bound::arithmetic;
    std::optional<Schedule> schedule;
  };
  std::multimap<double, Candidate> candidates;
  for (const Route& route : routes_) {
    for (const Choice& choice : choices_)
      candidates.emplace(least_seconds(route, choice), Candidate{&route, &choice});
  }
  while (true) {
    ensure(!candidates.empty(), "the least memory admits a schedule");
    auto entry = candidates.extract(candidates.begin());
    auto& [route, choice, bound, schedule] = entry.mapped();
    if (schedule && bound == Bound::exact) return schedules_[bytes] = std::move(*schedule);
    bound = static_cast<Bound>(static_cast<int>(bound) + 1);
    if (bound == Bound::ways) {
      entry.key() = least_seconds(*route, *choice, bytes);
    } else {
      schedule =
          plan_with(*route, *choice, bytes, bound == Bound::exact ? Rings::exact : Rings::sketched);
      entry.key() = schedule ? schedule->seconds : HUGE_VAL;
    }
    if (entry.key() < HUGE_VAL) candidates.insert(std::move(entry));
  }
}

}  // namespace tilewise
