#include "backend/cpu/sharing.hpp"

namespace tilewise::cpu {

void share_out(const Job& job, Index count, const LoopBody& body) {
  struct alignas(64) Stretch {
    std::atomic<Index> taken = 0;
  };
  const Index threads = std::min<Index>(job.threads(), count);
  std::vector<Stretch> stretches(threads);
  job.parallel_for(threads, [&](Index, int worker) {
    for (Index k = 0; k < threads; ++k) {
      const Index owner = (worker + k) % threads;
      const Interval all = {count * owner / threads, count * (owner + 1) / threads};
      for (Index i = 0; (i = all.begin + stretches[owner].taken++) < all.end;) body(i, worker);
    }
  });
}

}  // namespace tilewise::cpu
