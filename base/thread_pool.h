// A fork-join thread pool with work stealing. The calling thread is the pool's thread 0, and works
// too. One thread at a time may use a pool.
#ifndef OARLOCK_BASE_THREAD_POOL_H_
#define OARLOCK_BASE_THREAD_POOL_H_

#include "base/error.h"

typedef struct oar_thread_pool oar_thread_pool;

// Runs task number `index`. `thread` is the number of the thread that runs it, from 0 up to the
// pool's size, and can index scratch memory that each thread has to itself.
typedef void oar_thread_pool_task(void *context, int64_t index, int thread);

// Creates a pool of `threads` threads, counting the caller, and at most 256. If `threads` is 0,
// there is one for each usable CPU.
oar_error *oar_thread_pool_create(int threads, oar_thread_pool **pool);
// Joins the threads and frees the pool. NULL is allowed.
void oar_thread_pool_free(oar_thread_pool *pool);
// The number of threads, counting the caller.
int oar_thread_pool_size(const oar_thread_pool *pool);

// Runs `count` tasks, and returns when all have finished. Thread t starts with tasks t, t + size,
// t + 2 * size and so on, and then steals from the others. The caller can thus finish every task by
// itself, as it must in a forked child.
void oar_thread_pool_run(oar_thread_pool *pool, oar_thread_pool_task *task, void *context,
                         int64_t count);

// Runs exactly one task on each thread, all at once, so that the tasks may wait for each other. A
// task's index is its thread's number. In a forked child, which has lost the other threads, it runs
// nothing and returns false.
bool oar_thread_pool_run_on_each(oar_thread_pool *pool, oar_thread_pool_task *task, void *context);

#endif  // OARLOCK_BASE_THREAD_POOL_H_
