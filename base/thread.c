// A new thread inherits its creator's signal mask, so the creator blocks all signals for a moment.
#include "base/thread.h"

#include <signal.h>
#include <string.h>

oar_error *oar_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int status = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!status) return NULL;
  return oar_errorf(OAR_ERROR_DEVICE, "the system refused a thread: %s", strerror(status));
}
