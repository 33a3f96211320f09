// A deadline for calls that block and have none of their own.
//
// A watchdog has a thread, which runs a rescue function at most once: when it is fired, or when it
// has stayed armed for the timeout. The rescue is to make the blocked call return, and may itself
// block. One thread at a time makes the calls below.
#ifndef OARLOCK_BASE_WATCHDOG_H_
#define OARLOCK_BASE_WATCHDOG_H_

#include "base/error.h"

typedef struct oar_watchdog oar_watchdog;

oar_error *oar_watchdog_create(double timeout, void (*rescue)(void *context), void *context,
                               oar_watchdog **watchdog);
// It must not be rescuing. NULL is allowed.
void oar_watchdog_free(oar_watchdog *watchdog);

void oar_watchdog_arm(oar_watchdog *watchdog);
// False if the rescue has begun.
bool oar_watchdog_disarm(oar_watchdog *watchdog);
// Begins the rescue, unless it has begun.
void oar_watchdog_fire(oar_watchdog *watchdog);

bool oar_watchdog_is_rescuing(oar_watchdog *watchdog);
// Waits until it is not rescuing, for the timeout at most.
void oar_watchdog_await(oar_watchdog *watchdog);

#endif  // OARLOCK_BASE_WATCHDOG_H_
