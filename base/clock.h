// A monotonic clock, for deadlines and for timing.
#ifndef OARLOCK_BASE_CLOCK_H_
#define OARLOCK_BASE_CLOCK_H_

#include <time.h>

// The seconds since some fixed moment. Setting the system's date does not affect them.
static inline double oar_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#endif  // OARLOCK_BASE_CLOCK_H_
