// A fork-join thread pool. The caller works too, and can finish a job with no help at all.
#ifndef OARLOCK_BASE_THREAD_POOL_H_
#define OARLOCK_BASE_THREAD_POOL_H_

#include <pthread.h>

#include "base/error.h"

typedef struct oar_thread_pool oar_thread_pool;

// `thread` is below the pool's size, and is 0 on the caller's.
typedef void oar_thread_pool_task(void *context, int64_t index, int thread);

// The CPUs that the process may run on, or its cgroup's quota, rounded up, if that is less.
int oar_usable_cpus(void);
// The same for one of `count` processes, which share the machine and the quota. At least 1.
int oar_cpus_per_process(int count);

// Starts a thread that takes no signals, which are the host's.
oar_error *oar_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

// `threads` counts the caller. 0 means one for each CPU that the process may use.
oar_error *oar_thread_pool_create(int threads, oar_thread_pool **pool);
void oar_thread_pool_free(oar_thread_pool *pool);
int oar_thread_pool_size(const oar_thread_pool *pool);

// Returns when each of `count` tasks has run. Each thread starts, in order, those whose index is
// its own modulo the pool's size, and then helps with the others.
void oar_thread_pool_run(oar_thread_pool *pool, oar_thread_pool_task *task, void *context,
                         int64_t count);

// Runs one task on each thread, all at once, so that they may wait for each other. A task's index
// is its thread's. False in a forked child, which has lost the threads.
bool oar_thread_pool_run_on_each(oar_thread_pool *pool, oar_thread_pool_task *task, void *context);

#endif  // OARLOCK_BASE_THREAD_POOL_H_
