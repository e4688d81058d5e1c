#include "serve/refusal.hpp"

#include <thread>

namespace tilewise::serve {

Refusal Refusal::of_current() {
  try {
    throw;
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const Error& error) {
    const bool is_passing = error.kind() == Fault::budget || error.kind() == Fault::cancelled;
    const bool is_ours = error.kind() == Fault::system || error.kind() == Fault::internal;
    return {is_passing ? Status::unavailable
            : is_ours  ? Status::internal
                       : Status::malformed,
            error.what()};
  } catch (const std::bad_alloc&) {
    return {Status::unavailable, "the server is out of memory; try again later"};
  } catch (const std::exception& error) {
    return {Status::internal, error.what()};
  }
}

void wait_for_memory() { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }

}  // namespace tilewise::serve
