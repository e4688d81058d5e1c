#pragma once

namespace tilewise::cli {

/// Makes malloc return freed memory to the system, and sets aside an emergency reserve. The first
/// failed allocation frees the reserve, so that destructors and an orderly shutdown can allocate.
void prepare_heap();
/// Whether an allocation has failed.
bool is_out_of_memory();

/// After this call, a failed allocation no longer ends the process. A server uses it to fail one
/// request and go on.
void survive_failed_allocations();
/// Allocates the emergency reserve again, or as much of it as it can. Only one thread may call
/// this.
void renew_heap_reserve();

}  // namespace tilewise::cli
