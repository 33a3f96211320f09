// Backoff for loops that poll until another thread, process or device is done.
#ifndef OARLOCK_BASE_BACKOFF_H_
#define OARLOCK_BASE_BACKOFF_H_

#include <sched.h>
#include <stdbool.h>
#include <time.h>

// Pauses between two polls. `attempt` counts the polls so far. At first it spins, and yields the
// processor now and then. After about a million polls it sleeps for 0.1 ms each time.
//
// Returns true if it yielded or slept. A caller with a deadline reads the clock only then, which
// keeps the spinning cheap.
static inline bool oar_backoff(unsigned long attempt) {
  enum { SPINS_PER_YIELD = 256, YIELDS_BEFORE_SLEEPING = 4096, SLEEP_NANOSECONDS = 100000 };
  if (attempt > (unsigned long)SPINS_PER_YIELD * YIELDS_BEFORE_SLEEPING) {
    nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
    return true;
  }
  if (attempt % SPINS_PER_YIELD == SPINS_PER_YIELD - 1) {
    sched_yield();
    return true;
  }
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  __asm__ volatile("yield");
#endif
  return false;
}

#endif  // OARLOCK_BASE_BACKOFF_H_
