// The watchdog's thread sleeps on a condition variable, and wakes once a timeout to look at its
// deadline. The phase only moves on from IDLE or ARMED, so the rescue runs at most once.
#include "base/watchdog.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"

typedef enum { IDLE, ARMED, RESCUING, ENDED } phase;

struct oar_watchdog {
  double timeout;
  void (*rescue)(void *context);
  void *context;
  pthread_t thread;

  pthread_mutex_t lock;  // Guards the fields below.
  pthread_cond_t changed;
  phase phase;
  double deadline;  // When the rescue is due, if the watchdog is armed.
};

// Sleeps until `time`, or until woken. The caller holds the lock.
static void sleep_until(oar_watchdog *self, double time) {
  double seconds;
  double fraction = modf(fmin(time, INT32_MAX), &seconds);
  const struct timespec until = {.tv_sec = (time_t)seconds, .tv_nsec = (long)(fraction * 1e9)};
  pthread_cond_clockwait(&self->changed, &self->lock, CLOCK_MONOTONIC, &until);
}

// Every step arms the watchdog, so arming must be cheap and does not wake this thread. It need not:
// the thread sleeps for at most one timeout, and any deadline set meanwhile is later than that.
static void *watch(void *argument) {
  oar_watchdog *self = argument;
  pthread_mutex_lock(&self->lock);
  while (self->phase == IDLE || self->phase == ARMED) {
    sleep_until(self, self->phase == ARMED ? self->deadline : oar_seconds() + self->timeout);
    if (self->phase == ARMED && oar_seconds() >= self->deadline) self->phase = RESCUING;
  }
  if (self->phase == RESCUING) {
    pthread_mutex_unlock(&self->lock);
    self->rescue(self->context);
    pthread_mutex_lock(&self->lock);
    self->phase = ENDED;
    pthread_cond_broadcast(&self->changed);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

oar_error *oar_watchdog_create(double timeout, void (*rescue)(void *context), void *context,
                               oar_watchdog **watchdog) {
  oar_watchdog *self = malloc(sizeof *self);
  if (!self) return oar_out_of_memory();
  *self = (oar_watchdog){.timeout = timeout,
                         .rescue = rescue,
                         .context = context,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .changed = PTHREAD_COND_INITIALIZER};
  oar_error *error = oar_start_thread(&self->thread, watch, self);
  if (error) free(self);
  *watchdog = error ? NULL : self;
  return error;
}

// Once the rescue has begun, this leaves the phase as it is and returns false.
static bool enter_phase(oar_watchdog *self, phase next) {
  pthread_mutex_lock(&self->lock);
  bool is_watching = self->phase == IDLE || self->phase == ARMED;
  if (is_watching) self->phase = next;
  if (next == ARMED) self->deadline = oar_seconds() + self->timeout;
  if (next == RESCUING || next == ENDED) pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
  return is_watching;
}

void oar_watchdog_free(oar_watchdog *watchdog) {
  if (!watchdog) return;
  enter_phase(watchdog, ENDED);
  pthread_join(watchdog->thread, NULL);
  free(watchdog);
}

void oar_watchdog_arm(oar_watchdog *watchdog) { enter_phase(watchdog, ARMED); }

bool oar_watchdog_disarm(oar_watchdog *watchdog) { return enter_phase(watchdog, IDLE); }

void oar_watchdog_fire(oar_watchdog *watchdog) { enter_phase(watchdog, RESCUING); }

bool oar_watchdog_is_rescuing(oar_watchdog *watchdog) {
  pthread_mutex_lock(&watchdog->lock);
  bool is_rescuing = watchdog->phase == RESCUING;
  pthread_mutex_unlock(&watchdog->lock);
  return is_rescuing;
}

void oar_watchdog_await(oar_watchdog *watchdog) {
  double deadline = oar_seconds() + watchdog->timeout;
  pthread_mutex_lock(&watchdog->lock);
  while (watchdog->phase == RESCUING && oar_seconds() < deadline) sleep_until(watchdog, deadline);
  pthread_mutex_unlock(&watchdog->lock);
}
