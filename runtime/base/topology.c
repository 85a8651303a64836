#include "runtime/base/topology.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"

// So few cores cannot read all that memory gives, and decode faster with the efficiency cores' help.
enum { TOO_FEW_PERFORMANCE_CORES = 3 };

// Favoured cores exceed their like by a few percent, and dense or efficiency cores have 50 to 75% of the capacity.
enum { PERFORMANCE_PERCENT = 80 };

typedef struct Line {
    char text[4096];
} Line;

// Of the file `devices`/`folder``number`/`name`, with no number if it is negative. Empty if there is no such file.
static Line read_line(const char *devices, const char *folder, int number, const char *name) {
    char path[PATH_MAX];
    if (number < 0) snprintf(path, sizeof path, "%s/%s/%s", devices, folder, name);
    else snprintf(path, sizeof path, "%s/%s%d/%s", devices, folder, number, name);
    Line line;
    FILE *file = fopen(path, "re");
    if (!file || !fgets(line.text, sizeof line.text, file)) *line.text = '\0';
    if (file) fclose(file);
    return line;
}

// Such as "0-3,8".
static cpu_set_t set_of(Line list) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (char *next = list.text; *next >= '0' && *next <= '9'; next += *next == ',') {
        long first = strtol(next, &next, 10), last = *next == '-' ? strtol(next + 1, &next, 10) : first;
        for (long id = first; id <= last && id < CPU_SETSIZE; id++) CPU_SET(id, &set);
    }
    return set;
}

static Processor *end_of(Topology *topology) {
    return topology->processors + topology->count;
}

static int count_of_kind(const Topology *topology, ProcessorKind kind) {
    int count = 0;
    for (int i = 0; i < topology->count; i++) count += topology->processors[i].kind == (int)kind;
    return count;
}

// Intel names its efficiency cores, and others give each core's capacity.
static void find_efficiency_cores(Topology *topology, const char *devices) {
    cpu_set_t atoms = set_of(read_line(devices, "cpu_atom", -1, "cpus"));
    double capacities[CPU_SETSIZE], most = 0;
    for (int i = 0; i < topology->count; i++) {
        Line capacity = read_line(devices, "system/cpu/cpu", topology->processors[i].id, "cpu_capacity");
        capacities[i] = strtod(capacity.text, NULL);
        if (capacities[i] > most) most = capacities[i];
    }
    for (int i = 0; i < topology->count; i++) {
        Processor *processor = &topology->processors[i];
        bool is_slow = capacities[i] > 0 && capacities[i] < most * PERFORMANCE_PERCENT / 100;
        if (is_slow || CPU_ISSET(processor->id, &atoms)) processor->kind = EFFICIENCY_CORE;
    }
}

static void find_siblings(Topology *topology, const char *devices) {
    for (Processor *processor = topology->processors; processor < end_of(topology); processor++) {
        cpu_set_t core = set_of(read_line(devices, "system/cpu/cpu", processor->id, "topology/thread_siblings_list"));
        for (const Processor *earlier = topology->processors; earlier < processor; earlier++)
            if (CPU_ISSET(earlier->id, &core)) processor->kind = SIBLING_THREAD;
    }
}

static void find_nodes(Topology *topology, const char *devices) {
    cpu_set_t nodes = set_of(read_line(devices, "system/node", -1, "has_cpu"));
    topology->is_numa = CPU_COUNT(&nodes) > 1;
    for (int node = 0; node < CPU_SETSIZE; node++) {
        if (!CPU_ISSET(node, &nodes)) continue;
        cpu_set_t own = set_of(read_line(devices, "system/node/node", node, "cpulist"));
        for (Processor *processor = topology->processors; processor < end_of(topology); processor++)
            if (CPU_ISSET(processor->id, &own)) processor->node = (int16_t)node;
    }
}

static int compare_processors(const void *first, const void *second) {
    const Processor *a = first, *b = second;
    return a->node != b->node ? a->node - b->node : a->kind != b->kind ? a->kind - b->kind : a->id - b->id;
}

void topology_read(Topology *topology, const char *devices, const cpu_set_t *allowed) {
    topology->count = 0;
    for (int id = 0; id < CPU_SETSIZE; id++)
        if (CPU_ISSET(id, allowed)) topology->processors[topology->count++] = (Processor){.id = (int16_t)id};
    find_efficiency_cores(topology, devices);
    find_siblings(topology, devices);
    find_nodes(topology, devices);
    if (count_of_kind(topology, PERFORMANCE_CORE) <= TOO_FEW_PERFORMANCE_CORES)
        for (Processor *processor = topology->processors; processor < end_of(topology); processor++)
            if (processor->kind == EFFICIENCY_CORE) processor->kind = PERFORMANCE_CORE;
    qsort(topology->processors, topology->count, sizeof(Processor), compare_processors);
}

void topology_keep_part(Topology *topology, int part, int parts) {
    int each[PROCESSOR_KINDS], seen[PROCESSOR_KINDS] = {0}, kept = 0;
    for (int kind = 0; kind < PROCESSOR_KINDS; kind++) each[kind] = count_of_kind(topology, kind) / parts;
    for (const Processor *processor = topology->processors; processor < end_of(topology); processor++)
        if (each[processor->kind] && seen[processor->kind]++ / each[processor->kind] == part)
            topology->processors[kept++] = *processor;
    topology->count = kept;
}

int topology_decoding_threads(const Topology *topology, int threads) {
    int cores = count_of_kind(topology, PERFORMANCE_CORE);
    return cores ? (int)min_of(cores, threads) : threads;
}

bool topology_assign(const Topology *topology, int threads, Processor *assigned) {
    bool takes_all = threads == topology->count;
    if (!takes_all && threads != count_of_kind(topology, PERFORMANCE_CORE)) return false;
    for (int i = 0; i < topology->count; i++)
        if (takes_all || topology->processors[i].kind == PERFORMANCE_CORE) *assigned++ = topology->processors[i];
    return true;
}
