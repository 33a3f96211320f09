// A process-wide spin lock that stays usable across fork(). It records the id of the process that
// holds it, so a forked child finds it free even if another thread held it at the fork.
//
// The child may then see an update half done, so the guarded data must be consistent at every
// instant, as it is when one last store publishes a change. Waiters poll, so use the lock only for
// rare operations.
#ifndef OARLOCK_BASE_LOCK_H_
#define OARLOCK_BASE_LOCK_H_

#include <stdatomic.h>
#include <unistd.h>

// Initialise a lock as {0}. It is not recursive.
typedef struct {
  _Atomic pid_t holder;  // The id of the process in which a thread holds the lock, or 0.
} oar_lock;

static inline void oar_lock_acquire(oar_lock *lock) {
  const pid_t own = getpid();
  while (atomic_exchange(&lock->holder, own) == own) usleep(100);
}

static inline void oar_lock_release(oar_lock *lock) { lock->holder = 0; }

#endif  // OARLOCK_BASE_LOCK_H_
