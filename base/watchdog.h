// A deadline for blocking calls that have no timeout of their own.
//
// A watchdog has a thread that runs a rescue function at most once: when the watchdog is fired, or
// when it has stayed armed for the whole timeout. The rescue's job is to make the blocked call
// return, and it may itself block. One thread at a time may make the calls below.
#ifndef OARLOCK_BASE_WATCHDOG_H_
#define OARLOCK_BASE_WATCHDOG_H_

#include "base/error.h"

typedef struct oar_watchdog oar_watchdog;

// Creates a watchdog that is not armed. `timeout` is in seconds.
oar_error *oar_watchdog_create(double timeout, void (*rescue)(void *context), void *context,
                               oar_watchdog **watchdog);
// Frees a watchdog, whose rescue must not be running. NULL is allowed.
void oar_watchdog_free(oar_watchdog *watchdog);

// Starts the countdown. Call it before the blocking call.
void oar_watchdog_arm(oar_watchdog *watchdog);
// Stops the countdown. Returns false if it is too late, and the rescue has begun.
bool oar_watchdog_disarm(oar_watchdog *watchdog);
// Begins the rescue at once, unless it has already begun.
void oar_watchdog_fire(oar_watchdog *watchdog);

// Whether the rescue has begun and has not yet returned.
bool oar_watchdog_is_rescuing(oar_watchdog *watchdog);
// Waits for a running rescue to return, for at most one timeout.
void oar_watchdog_await(oar_watchdog *watchdog);

#endif  // OARLOCK_BASE_WATCHDOG_H_
