#include "base/thread_pool.h"

#include <math.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "base/clock.h"

enum { MOST_THREADS = 256 };

// Long enough to span the gaps within a step and between two, since waking takes far longer.
#define SPIN_SECONDS 300e-6

// A thread's turn n is task n * size + thread. Its unclaimed turns are a range, in one word.
#define ONE_TURN_LATER ((uint64_t)1 << 32)
static uint64_t first_turn(uint64_t range) { return range >> 32; }
static uint64_t end_turn(uint64_t range) { return range & UINT32_MAX; }
static bool has_turns(uint64_t range) { return first_turn(range) < end_turn(range); }

typedef struct {
  alignas(64) _Atomic uint64_t unclaimed;
  oar_thread_pool *pool;
  pthread_t thread;
  atomic_bool is_called;  // To a task of its own.
} worker;

struct oar_thread_pool {
  // A thread may read the job only while it holds one of its tasks.
  oar_thread_pool_task *task;
  void *context;
  alignas(64) atomic_int_fast64_t unfinished;

  alignas(64) atomic_int sleepers;
  atomic_bool stopping;
  pthread_mutex_t lock;
  pthread_cond_t wake;
  pid_t process;
  int size;
  worker workers[MOST_THREADS];  // The first is the caller.
};

// A thread takes its own turns from the front, and another's from the back.
static void take_turns(oar_thread_pool *pool, int owner, int thread) {
  _Atomic uint64_t *unclaimed = &pool->workers[owner].unclaimed;
  int64_t done = 0;
  for (uint64_t range = *unclaimed; has_turns(range);) {
    uint64_t rest = owner == thread ? range + ONE_TURN_LATER : range - 1;
    if (!atomic_compare_exchange_weak(unclaimed, &range, rest)) continue;
    int64_t turn = (int64_t)(owner == thread ? first_turn(range) : end_turn(rest));
    pool->task(pool->context, turn * pool->size + owner, thread);
    done++;
    range = *unclaimed;
  }
  if (done) atomic_fetch_sub_explicit(&pool->unfinished, done, memory_order_release);
}

static void work(oar_thread_pool *pool, int thread) {
  for (int i = 0; i < pool->size; i++) take_turns(pool, (thread + i) % pool->size, thread);
}

static bool is_wanted(worker *self) {
  return has_turns(self->unclaimed) || self->is_called || self->pool->stopping;
}

static void wait_until_wanted(worker *self) {
  oar_thread_pool *pool = self->pool;
  double deadline = oar_seconds() + SPIN_SECONDS;
  for (unsigned long turn = 0; !oar_backoff(turn) || oar_seconds() < deadline; turn++) {
    if (is_wanted(self)) return;
  }
  pthread_mutex_lock(&pool->lock);
  pool->sleepers++;
  if (!is_wanted(self)) pthread_cond_wait(&pool->wake, &pool->lock);
  pool->sleepers--;
  pthread_mutex_unlock(&pool->lock);
}

static void *serve(void *argument) {
  worker *self = argument;
  oar_thread_pool *pool = self->pool;
  int thread = (int)(self - pool->workers);
  while (!pool->stopping) {
    if (has_turns(self->unclaimed)) work(pool, thread);
    if (self->is_called) {
      self->is_called = false;
      pool->task(pool->context, thread, thread);
      atomic_fetch_sub_explicit(&pool->unfinished, 1, memory_order_release);
    }
    wait_until_wanted(self);
  }
  return NULL;
}

// A forked child has the pool's memory but not its threads, one of which may hold the lock.
static bool has_threads(const oar_thread_pool *pool) { return pool->process == getpid(); }

static void wake_sleepers(oar_thread_pool *pool) {
  if (!pool->sleepers || !has_threads(pool)) return;
  pthread_mutex_lock(&pool->lock);
  pthread_cond_broadcast(&pool->wake);
  pthread_mutex_unlock(&pool->lock);
}

static void wait_until_finished(oar_thread_pool *pool) {
  for (unsigned long turn = 0; atomic_load_explicit(&pool->unfinished, memory_order_acquire);) {
    oar_backoff(turn++);
  }
}

void oar_thread_pool_run(oar_thread_pool *pool, oar_thread_pool_task *task, void *context,
                         int64_t count) {
  pool->task = task;
  pool->context = context;
  atomic_store_explicit(&pool->unfinished, count, memory_order_relaxed);
  for (int i = (int)(count < pool->size ? count : pool->size); i-- > 0;) {
    pool->workers[i].unclaimed = (uint64_t)((count - i + pool->size - 1) / pool->size);
  }
  wake_sleepers(pool);
  work(pool, 0);
  wait_until_finished(pool);
}

bool oar_thread_pool_run_on_each(oar_thread_pool *pool, oar_thread_pool_task *task, void *context) {
  if (pool->size > 1 && !has_threads(pool)) return false;
  pool->task = task;
  pool->context = context;
  atomic_store_explicit(&pool->unfinished, pool->size - 1, memory_order_relaxed);
  for (int i = 1; i < pool->size; i++) pool->workers[i].is_called = true;
  wake_sleepers(pool);
  task(context, 0, 0);
  wait_until_finished(pool);
  return true;
}

int oar_cpus_per_process(int count) {
  cpu_set_t cpus;
  int own = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : MOST_THREADS;
  double shared = ceil(oar_read_cgroup_limits("").cpus);
  if (count > 1) shared = fmin(shared, (double)sysconf(_SC_NPROCESSORS_ONLN));
  return (int)fmax(1, fmin(own, shared / count));
}

int oar_usable_cpus(void) { return oar_cpus_per_process(1); }

oar_error *oar_start_thread(pthread_t *thread, void *(*run)(void *), void *argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  int status = pthread_create(thread, NULL, run, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!status) return NULL;
  return oar_errorf(OAR_ERROR_DEVICE, "the system refused a thread: %s", strerror(status));
}

static oar_error *start_threads(oar_thread_pool *pool, int size) {
  for (; pool->size < size; pool->size++) {
    worker *next = &pool->workers[pool->size];
    next->pool = pool;
    OAR_TRY(oar_start_thread(&next->thread, serve, next));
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
  oar_error *error = start_threads(pool, threads < MOST_THREADS ? threads : MOST_THREADS);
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
