#pragma once

namespace tilewise::cli {

/// Makes malloc give back what is free, and sets a little memory aside. The first allocation that
/// fails gets that, as it may be a destructor's, and so does the work of stopping in good order.
void prepare_heap();
/// Whether an allocation has failed.
bool is_out_of_memory();

/// For a server, which fails one request and goes on: from here, a failed allocation does not end
/// the process.
void survive_failed_allocations();
/// Sets that memory aside again, or as much of it as there is. Only one thread may call this.
void renew_heap_reserve();

}  // namespace tilewise::cli
