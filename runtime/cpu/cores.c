#include "runtime/cpu/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime/base/numbers.h"

// Word `index` of a file, as a number. 0 if it is none, such as "max".
static long read_number(const char *folder, const char *name, int index) {
    char path[2 * PATH_MAX], line[64] = "", *next = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    long number = 0;
    if (fgets(line, sizeof line, file))
        for (int i = 0; i <= index; i++) number = strtol(next, &next, 10);
    fclose(file);
    return number;
}

static int quota_of_group(const char *folder, bool is_unified) {
    long quota = read_number(folder, is_unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
    long period = read_number(folder, is_unified ? "cpu.max" : "cpu.cfs_period_us", is_unified);
    return quota > 0 && period > 0 ? (int)min_of(INT_MAX, divide_up(quota, period)) : INT_MAX;
}

// In a container the group's own folder is often mounted as the root, which the walk then ends at.
static int least_quota(const char *mounts, char *group, bool is_unified) {
    int least = INT_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        char folder[PATH_MAX];
        *end = 0;
        if (snprintf(folder, sizeof folder, "%s%s%s", mounts, is_unified ? "" : "/cpu", group) < (int)sizeof folder)
            least = min_of(least, quota_of_group(folder, is_unified));
    }
    return least;
}

static bool has_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0) return true;
    return false;
}

// A line is "number:controllers:group", with no controllers in version 2.
int cores_of_quota(const char *membership, const char *mounts) {
    FILE *file = fopen(membership, "re");
    int least = INT_MAX;
    for (char line[PATH_MAX]; file && fgets(line, sizeof line, file);) {
        char *group = line;
        line[strcspn(line, "\n")] = 0;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (group && (!*controllers || has_cpu(controllers)))
            least = min_of(least, least_quota(mounts, group, !*controllers));
    }
    if (file) fclose(file);
    return least;
}

int cores_available(void) {
    const char *given = getenv("INGOT_CORES");
    long cores = given ? strtol(given, NULL, 10) : 0;
    if (cores > 0) return (int)min_of(cores, CPU_SETSIZE);
    cpu_set_t allowed;
    cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)max_of(1, min_of(cores, cores_of_quota("/proc/self/cgroup", "/sys/fs/cgroup")));
}
