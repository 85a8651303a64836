#include "runtime/base/cores.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/numbers.h"

static int64_t quota_of_group(const char *folder, bool is_unified) {
    int64_t quota = cgroup_number(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    int64_t period = cgroup_number(folder, is_unified ? "cpu.max" : "cpu.cfs_period_us", is_unified);
    return quota > 0 && period > 0 ? divide_up(quota, period) : INT64_MAX;
}

int cores_of_quota(Cgroups cgroups) {
    return (int)min_of(INT_MAX, cgroups_least(cgroups, "cpu", quota_of_group));
}

int cores_given(void) {
    const char *given = getenv("INGOT_CORES");
    return given ? (int)max_of(0, min_of(strtol(given, NULL, 10), CPU_SETSIZE)) : 0;
}

static long allowed_count(void) {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
}

int cores_available(void) {
    return cores_given() ? cores_given() : (int)max_of(1, min_of(allowed_count(), cores_of_quota(OWN_CGROUPS)));
}

// On the whole machine, or 0. The file is such as "0.52 0.31 0.20 3/811 40412", for 3. This allocates nothing.
static long count_runnable_threads(void) {
    char line[128];
    int file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    const char *slash = memchr(line, '/', max_of(0, read(file, line, sizeof line)));
    close(file);
    const char *space = slash ? memrchr(line, ' ', slash - line) : NULL;
    return space ? strtol(space, NULL, 10) : 0;
}

int cores_surely_idle(void) {
    return (int)max_of(0, allowed_count() - count_runnable_threads());
}

int cores_perhaps_idle(void) {
    return (int)max_of(0, sysconf(_SC_NPROCESSORS_ONLN) - count_runnable_threads());
}
