// How many CPUs a process can keep busy, which is the default number of threads.
#ifndef OARLOCK_BASE_CPU_COUNT_H_
#define OARLOCK_BASE_CPU_COUNT_H_

// The number of CPUs that the process may run on or, if it is less, its cgroup's quota, rounded up.
int oar_usable_cpus(void);

// The number of usable CPUs for each of `count` processes that share the machine and the quota.
// The result is at least 1.
int oar_cpus_per_process(int count);

#endif  // OARLOCK_BASE_CPU_COUNT_H_
