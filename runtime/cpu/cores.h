// How many threads can work at once. More would only wait for each other at every barrier.
#pragma once

// The cores that this process may run on, within its control groups' quotas. $INGOT_CORES overrides that.
int cores_available(void);

// The least of the quotas of a process's groups and their parents, in whole cores, or INT_MAX. `membership` is as
// /proc/self/cgroup, and `mounts` as /sys/fs/cgroup.
int cores_of_quota(const char *membership, const char *mounts);
