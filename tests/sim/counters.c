#include "tests/sim/counters.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/card.h"

typedef struct CollectiveCounters {
    const char *name;
    u64 calls, calls_in_graphs, bytes;
} CollectiveCounters;

typedef struct DeviceCounters {
    u64 launches, most_bytes_allocated;
    ARRAY(CollectiveCounters) collectives;
} DeviceCounters;

static ARRAY(Counters *) kernels;
static DeviceCounters devices[MAX_DEVICES];
static u64 graphs, graph_launches, host_copies, bytes_from_host, bytes_to_host, overlapped_waits;

Counters *counters_for(const char *kernel_name) {
    for (size_t i = 0; i < kernels.count; i++)
        if (!strcmp(kernels.items[i]->kernel_name, kernel_name)) return kernels.items[i];
    Counters *counters = *APPEND(kernels) = allocate(sizeof *counters);
    counters->kernel_name = duplicate(kernel_name, strlen(kernel_name) + 1);
    return counters;
}

void counters_add_launch(Counters *counters) {
    counters->launches++;
    devices[current_device].launches++;
}

static CollectiveCounters *collectives_named(DeviceCounters *device, const char *name) {
    for (size_t i = 0; i < device->collectives.count; i++)
        if (!strcmp(device->collectives.items[i].name, name)) return &device->collectives.items[i];
    CollectiveCounters *counters = APPEND(device->collectives);
    *counters = (CollectiveCounters){.name = name};
    return counters;
}

void counters_add_collective(const char *name, u64 bytes, bool is_in_graph) {
    CollectiveCounters *counters = collectives_named(&devices[current_device], name);
    counters->calls++, counters->calls_in_graphs += is_in_graph, counters->bytes += bytes;
}

void counters_note_memory(void) {
    DeviceCounters *device = &devices[current_device];
    device->most_bytes_allocated = max_of(device->most_bytes_allocated, heap_bytes_in_use());
}

static AllocationReads *reads_of(Counters *counters, const Allocation *allocation) {
    for (size_t i = 0; i < counters->reads.count; i++)
        if (counters->reads.items[i].serial == allocation->serial) return &counters->reads.items[i];
    AllocationReads *reads = APPEND(counters->reads);
    *reads = (AllocationReads){.serial = allocation->serial, .allocation_bytes = allocation->size};
    return reads;
}

void counters_add_read(Counters *counters, const Allocation *allocation, u32 bytes, u32 sectors) {
    counters->global_bytes_read += bytes;
    AllocationReads *reads = reads_of(counters, allocation);
    reads->bytes_read += bytes, reads->block_bytes += bytes, reads->sectors += sectors;
}

void counters_add_first_read(Counters *counters, const Allocation *allocation) {
    reads_of(counters, allocation)->distinct_bytes += SECTOR_BYTES;
}

void counters_end_block(Counters *counters) {
    for (size_t i = 0; i < counters->reads.count; i++) {
        AllocationReads *reads = &counters->reads.items[i];
        reads->most_block_bytes = max_of(reads->most_block_bytes, reads->block_bytes);
        reads->block_bytes = 0;
    }
}

void counters_add_graph(void) {
    graphs++;
}

void counters_add_graph_launch(void) {
    graph_launches++;
}

void counters_add_host_copy(void) {
    host_copies++;
}

void counters_add_transfer(bool is_to_host, u64 bytes) {
    *(is_to_host ? &bytes_to_host : &bytes_from_host) += bytes;
}

void counters_add_overlapped_wait(void) {
    overlapped_waits++;
}

// A PTX name needs no escaping.
static void write_kernel(FILE *file, const Counters *counters) {
    const u32 *grid = counters->max_grid;
    fprintf(file, "    \"%s\": {\"max_grid\": [%u, %u, %u]", counters->kernel_name, grid[0], grid[1], grid[2]);
#define WRITE_COUNTER(name) fprintf(file, ", \"" #name "\": %" PRIu64, counters->name);
    KERNEL_COUNTERS(WRITE_COUNTER)
    fputs(", \"reads\": [", file);
    for (size_t i = 0; i < counters->reads.count; i++) {
        const AllocationReads *reads = &counters->reads.items[i];
        fprintf(file, "%s{\"allocation\": %" PRIu64 ", \"allocation_bytes\": %" PRIu64 ", \"bytes_read\": %" PRIu64,
                i ? ", " : "", reads->serial, reads->allocation_bytes, reads->bytes_read);
        fprintf(file, ", \"sectors\": %" PRIu64 ", \"distinct_bytes\": %" PRIu64, reads->sectors,
                reads->distinct_bytes);
        fprintf(file, ", \"most_block_bytes\": %" PRIu64 ", \"mean_block_bytes\": %" PRIu64 "}",
                reads->most_block_bytes, reads->bytes_read / max_of(1, counters->blocks));
    }
    fputs("]}", file);
}

static void write_device(FILE *file, const DeviceCounters *device) {
    fprintf(file, "    {\"launches\": %" PRIu64 ", \"most_bytes_allocated\": %" PRIu64 ", \"collectives\": {",
            device->launches, device->most_bytes_allocated);
    for (size_t i = 0; i < device->collectives.count; i++) {
        const CollectiveCounters *counters = &device->collectives.items[i];
        fprintf(file, "%s\"%s\": {\"calls\": %" PRIu64 ", \"calls_in_graphs\": %" PRIu64 ", \"bytes\": %" PRIu64 "}",
                i ? ", " : "", counters->name, counters->calls, counters->calls_in_graphs, counters->bytes);
    }
    fputs("}}", file);
}

static bool write_counters(const char *path) {
    FILE *file = fopen(path, "w");
    if (!file) return false;
    u64 launches = 0, programmatic_launches = 0;
    fputs("{\n  \"kernels\": {", file);
    for (size_t i = 0; i < kernels.count; i++) {
        fputs(i ? ",\n" : "\n", file);
        write_kernel(file, kernels.items[i]);
        launches += kernels.items[i]->launches;
        programmatic_launches += kernels.items[i]->programmatic_launches;
    }
    fputs("\n  },\n  \"devices\": [", file);
    for (u64 i = 0; i < settings.devices; i++) {
        fputs(i ? ",\n" : "\n", file);
        write_device(file, &devices[i]);
    }
    fprintf(file, "\n  ],\n  \"launches\": %" PRIu64 ",\n", launches);
    fprintf(file, "  \"programmatic_launches\": %" PRIu64 ",\n", programmatic_launches);
    fprintf(file, "  \"host_copies\": %" PRIu64 ",\n", host_copies);
    fprintf(file, "  \"bytes_from_host\": %" PRIu64 ",\n", bytes_from_host);
    fprintf(file, "  \"bytes_to_host\": %" PRIu64 ",\n", bytes_to_host);
    fprintf(file, "  \"overlapped_waits\": %" PRIu64 ",\n", overlapped_waits);
    fprintf(file, "  \"graphs\": %" PRIu64 ",\n", graphs);
    fprintf(file, "  \"graph_launches\": %" PRIu64 "\n}\n", graph_launches);
    return fclose(file) == 0;
}

void counters_write(void) {
    if (settings.counters_path && !write_counters(settings.counters_path))
        fprintf(stderr, "ingot-sim: cannot write %s: %s\n", settings.counters_path, strerror(errno));
}

void counters_release(void) {
    for (int i = 0; i < MAX_DEVICES; i++) free(devices[i].collectives.items);
    for (size_t i = 0; i < kernels.count; i++) {
        free(kernels.items[i]->kernel_name);
        free(kernels.items[i]->reads.items);
        free(kernels.items[i]);
    }
    free(kernels.items);
}
