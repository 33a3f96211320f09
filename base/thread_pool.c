// Lock-free work stealing. Each thread has a queue of tasks, which is only a range of positions
// packed into one atomic word. The owner claims positions from the front and thieves from the back,
// each with a compare-and-swap. An idle worker spins briefly, and then sleeps.
#include "base/thread_pool.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/backoff.h"
#include "base/clock.h"
#include "base/cpu_count.h"
#include "base/thread.h"

enum { MAX_THREADS = 256, CACHE_LINE = 64 };

// How long an idle worker spins before it sleeps. Waking a thread takes far longer than most gaps
// within a step or between two steps, so the spin is long enough to span those.
#define SPIN_SECONDS 300e-6

// A queue has its first position in the high 32 bits, and its end in the low 32. Position n of
// thread t's queue stands for task n * size + t.
static uint64_t queue_front(uint64_t queue) { return queue >> 32; }
static uint64_t queue_end(uint64_t queue) { return queue & UINT32_MAX; }
static bool has_tasks(uint64_t queue) { return queue_front(queue) < queue_end(queue); }
static uint64_t without_front(uint64_t queue) { return queue + ((uint64_t)1 << 32); }
static uint64_t without_back(uint64_t queue) { return queue - 1; }

typedef struct {
  alignas(CACHE_LINE) _Atomic uint64_t queue;
  oar_thread_pool *pool;
  pthread_t thread;
  atomic_bool has_pinned_task;  // Whether it has a task that no other thread may steal.
} worker;

struct oar_thread_pool {
  // The next call overwrites these two, so a worker may read them only after it has claimed a task.
  oar_thread_pool_task *task;
  void *context;
  alignas(CACHE_LINE) atomic_int_fast64_t unfinished;  // The number of tasks still to finish.

  alignas(CACHE_LINE) atomic_int sleepers;
  atomic_bool stopping;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  pid_t process;  // The process that has the threads.
  int size;
  worker workers[MAX_THREADS];  // The first stands for the caller.
};

// ---- Workers ------------------------------------------------------------------------------------

// Runs tasks from the queue of thread `owner`, on thread `thread`, until that queue is empty.
static void drain_queue(oar_thread_pool *pool, int owner, int thread) {
  _Atomic uint64_t *shared = &pool->workers[owner].queue;
  bool is_own = owner == thread;
  int64_t done = 0;
  uint64_t queue = *shared;
  while (has_tasks(queue)) {
    uint64_t rest = is_own ? without_front(queue) : without_back(queue);
    if (!atomic_compare_exchange_weak(shared, &queue, rest)) continue;
    int64_t position = (int64_t)(is_own ? queue_front(queue) : queue_end(rest));
    pool->task(pool->context, position * pool->size + owner, thread);
    done++;
    queue = *shared;
  }
  if (done) atomic_fetch_sub_explicit(&pool->unfinished, done, memory_order_release);
}

// Drains a thread's own queue, and then each of the others.
static void drain_all_queues(oar_thread_pool *pool, int thread) {
  for (int i = 0; i < pool->size; i++) drain_queue(pool, (thread + i) % pool->size, thread);
}

static bool should_wake(worker *self) {
  return has_tasks(self->queue) || self->has_pinned_task || self->pool->stopping;
}

// Spins, and then sleeps, until there is work. It may also return when there is none.
static void wait_for_work(worker *self) {
  oar_thread_pool *pool = self->pool;
  double deadline = oar_seconds() + SPIN_SECONDS;
  for (unsigned long attempt = 0;; attempt++) {
    if (oar_backoff(attempt) && oar_seconds() >= deadline) break;
    if (should_wake(self)) return;
  }
  // The worker counts itself as a sleeper before it looks for work a last time. So a caller that
  // adds work either is seen here, or sees the sleeper and wakes it.
  pthread_mutex_lock(&pool->lock);
  pool->sleepers++;
  if (!should_wake(self)) pthread_cond_wait(&pool->wake, &pool->lock);
  pool->sleepers--;
  pthread_mutex_unlock(&pool->lock);
}

static void *run_worker(void *argument) {
  worker *self = argument;
  oar_thread_pool *pool = self->pool;
  int thread = (int)(self - pool->workers);
  while (!pool->stopping) {
    if (has_tasks(self->queue)) drain_all_queues(pool, thread);
    if (self->has_pinned_task) {
      self->has_pinned_task = false;
      pool->task(pool->context, thread, thread);
      atomic_fetch_sub_explicit(&pool->unfinished, 1, memory_order_release);
    }
    wait_for_work(self);
  }
  return NULL;
}

// ---- The caller ---------------------------------------------------------------------------------

// A forked child has the pool's memory but not its threads, one of which may have held the lock.
static bool has_threads(const oar_thread_pool *pool) { return pool->process == getpid(); }

static void wake_sleepers(oar_thread_pool *pool) {
  if (!pool->sleepers || !has_threads(pool)) return;
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
}

static void wait_until_finished(oar_thread_pool *pool) {
  unsigned long attempt = 0;
  while (atomic_load_explicit(&pool->unfinished, memory_order_acquire)) oar_backoff(attempt++);
}

void oar_thread_pool_run(oar_thread_pool *pool, oar_thread_pool_task *task, void *context,
                         int64_t count) {
  pool->task = task;
  pool->context = context;
  atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
  int busy_threads = count < pool->size ? (int)count : pool->size;
  for (int thread = busy_threads - 1; thread >= 0; thread--) {
    int64_t own_tasks = (count - thread + pool->size - 1) / pool->size;
    pool->workers[thread].queue = (uint64_t)own_tasks;
  }
  wake_sleepers(pool);
  drain_all_queues(pool, 0);
  wait_until_finished(pool);
}

bool oar_thread_pool_run_on_each(oar_thread_pool *pool, oar_thread_pool_task *task, void *context) {
  if (pool->size > 1 && !has_threads(pool)) return false;
  pool->task = task;
  pool->context = context;
  atomic_store_explicit(&pool->unfinished, pool->size - 1, memory_order_relaxed);
  for (int i = 1; i < pool->size; i++) pool->workers[i].has_pinned_task = true;
  wake_sleepers(pool);
  task(context, 0, 0);
  wait_until_finished(pool);
  return true;
}

// ---- Creating and freeing -----------------------------------------------------------------------

// The pool's size counts the threads that have started, so that a failure joins only those.
static oar_error *start_threads(oar_thread_pool *pool, int size) {
  while (pool->size < size) {
    worker *next = &pool->workers[pool->size];
    next->pool = pool;
    OAR_TRY(oar_start_thread(&next->thread, run_worker, next));
    pool->size++;
  }
  return NULL;
}

oar_error *oar_thread_pool_create(int threads, oar_thread_pool **result) {
  oar_thread_pool *pool = aligned_alloc(alignof(oar_thread_pool), sizeof *pool);
  if (!pool) return oar_out_of_memory();
  *pool = (oar_thread_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                            .wake = PTHREAD_COND_INITIALIZER,
                            .process = getpid(),
                            .size = 1};
  if (!threads) threads = oar_usable_cpus();
  oar_error *error = start_threads(pool, threads < MAX_THREADS ? threads : MAX_THREADS);
  if (error) oar_thread_pool_free(pool);
  *result = error ? NULL : pool;
  return oar_error_prefix(error, "cannot start %d threads", threads);
}

void oar_thread_pool_free(oar_thread_pool *pool) {
  if (!pool) return;
  pool->stopping = true;
  wake_sleepers(pool);
  for (int i = 1; i < pool->size && has_threads(pool); i++) {
    pthread_join(pool->workers[i].thread, NULL);
  }
  free(pool);
}

int oar_thread_pool_size(const oar_thread_pool *pool) { return pool->size; }
