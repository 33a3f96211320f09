// The limits that Linux's control groups, version 1 or 2, put on this process. Containers, systemd
// and batch systems set them, and the processor count and the size of memory do not show them.
#ifndef OARLOCK_BASE_CGROUP_H_
#define OARLOCK_BASE_CGROUP_H_

// Each is the least of the process's own group and those above it, or infinite.
typedef struct {
  double cpus;                           // The quota of processor time, over its period.
  double memory, swap, memory_and_swap;  // In bytes.
} oar_cgroup_limits;

// `root` is the folder that holds proc and sys: "" for the real ones.
oar_cgroup_limits oar_read_cgroup_limits(const char *root);

#endif  // OARLOCK_BASE_CGROUP_H_
