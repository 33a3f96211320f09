// Starts the library's threads.
#ifndef OARLOCK_BASE_THREAD_H_
#define OARLOCK_BASE_THREAD_H_

#include <pthread.h>

#include "base/error.h"

// Starts a thread with all signals blocked, so that signals go to the host's own threads.
oar_error *oar_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

#endif  // OARLOCK_BASE_THREAD_H_
