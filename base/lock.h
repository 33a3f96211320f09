// A process-wide lock that a forked child finds free, whichever thread held it at the fork.
//
// What it guards must be consistent at every instant, as when one last store publishes a change.
// Waiting is by polling, so it suits what is done rarely.
#ifndef OARLOCK_BASE_LOCK_H_
#define OARLOCK_BASE_LOCK_H_

#include <stdatomic.h>
#include <unistd.h>

// Starts as {0}.
typedef struct {
  _Atomic pid_t holder;  // The process of the thread that holds it, or 0.
} oar_lock;

static inline void oar_lock_acquire(oar_lock *lock) {
  const pid_t own = getpid();
  while (atomic_exchange(&lock->holder, own) == own) usleep(100);
}

static inline void oar_lock_release(oar_lock *lock) { lock->holder = 0; }

#endif  // OARLOCK_BASE_LOCK_H_
