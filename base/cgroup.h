// The limits that Linux's control groups, version 1 or 2, put on this process. Containers, systemd
// and batch systems set them, and neither the processor count nor the size of memory shows them.
#ifndef OARLOCK_BASE_CGROUP_H_
#define OARLOCK_BASE_CGROUP_H_

// Each limit is the tightest among the process's own group and its ancestors, or infinity.
typedef struct {
  double cpus;                           // The quota of processor time, as a number of CPUs.
  double memory, swap, memory_and_swap;  // These limits are in bytes.
} oar_cgroup_limits;

// Reads the limits from the files under `root`/proc and `root`/sys. `root` is "" except in tests.
oar_cgroup_limits oar_read_cgroup_limits(const char *root);

#endif  // OARLOCK_BASE_CGROUP_H_
