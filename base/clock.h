// Telling the time, and waiting for another thread.
#ifndef OARLOCK_BASE_CLOCK_H_
#define OARLOCK_BASE_CLOCK_H_

#include <sched.h>
#include <stdbool.h>
#include <time.h>

static inline double oar_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// For the body of a loop that polls, with the count of its turns. It spins at first, then also
// yields, and in the end sleeps. Now and then it returns true: a good time to look at the clock.
static inline bool oar_backoff(unsigned long turn) {
  enum { SPINS = 256, YIELDS = 4096 };
  if (turn > (unsigned long)SPINS * YIELDS) {
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    return true;
  }
  if (turn % SPINS == SPINS - 1) {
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

#endif  // OARLOCK_BASE_CLOCK_H_
