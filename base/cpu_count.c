// Counts the usable CPUs from the affinity mask, the cgroup's quota and the size of the machine.
#include "base/cpu_count.h"

#include <math.h>
#include <sched.h>
#include <unistd.h>

#include "base/cgroup.h"

// sched_getaffinity() fails on a machine that has more CPUs than a cpu_set_t can hold.
enum { CPUS_IF_UNKNOWN = 256 };

static int cpus_in_affinity_mask(void) {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPUS_IF_UNKNOWN;
}

// The mask is not divided among the processes, since a launcher may have given each its own.
int oar_cpus_per_process(int count) {
  double shared = ceil(oar_read_cgroup_limits("").cpus);
  if (count > 1) shared = fmin(shared, (double)sysconf(_SC_NPROCESSORS_ONLN));
  double own = fmin(cpus_in_affinity_mask(), shared / count);
  return (int)fmax(1, own);
}

int oar_usable_cpus(void) { return oar_cpus_per_process(1); }
