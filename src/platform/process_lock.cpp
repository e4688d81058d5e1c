#include "platform/process_lock.hpp"

#include <pthread.h>

#include <mutex>

namespace tilewise {
namespace {

std::mutex mutex;

void lock() { mutex.lock(); }
void unlock() { mutex.unlock(); }

[[maybe_unused]] const int fork_handler = pthread_atfork(lock, unlock, unlock);

}  // namespace

ProcessLock::ProcessLock() { lock(); }
ProcessLock::~ProcessLock() { unlock(); }

}  // namespace tilewise
