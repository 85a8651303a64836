// How many threads can work at once. More would only wait for each other at every barrier.
#pragma once

#include "runtime/base/cgroup.h"

// The cores that this process may run on, within its control groups' quotas. $INGOT_CORES overrides that.
int cores_available(void);

// $INGOT_CORES, or 0. So many cores are taken to be alike, and to be this process's alone.
int cores_given(void);

// Bounds on how many of the processors that this thread may run on have nothing to do at this moment. They differ where
// it may not run on all, since Linux does not say where other threads are.
int cores_surely_idle(void);
int cores_perhaps_idle(void);

// The least of the quotas of a process's groups and their parents, in whole cores, or INT_MAX.
int cores_of_quota(Cgroups cgroups);
