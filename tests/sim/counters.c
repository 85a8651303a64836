#include "tests/sim/counters.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/card.h"

static ARRAY(Counters *) kernels;
static u64 graphs, graph_launches, host_copies, bytes_from_host, bytes_to_host, overlapped_waits;

Counters *counters_for(const char *kernel_name) {
    for (size_t i = 0; i < kernels.count; i++)
        if (!strcmp(kernels.items[i]->kernel_name, kernel_name)) return kernels.items[i];
    Counters *counters = *APPEND(kernels) = allocate(sizeof *counters);
    counters->kernel_name = duplicate(kernel_name, strlen(kernel_name) + 1);
    return counters;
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
    fprintf(file, "\n  },\n  \"launches\": %" PRIu64 ",\n", launches);
    fprintf(file, "  \"programmatic_launches\": %" PRIu64 ",\n", programmatic_launches);
    fprintf(file, "  \"host_copies\": %" PRIu64 ",\n", host_copies);
    fprintf(file, "  \"bytes_from_host\": %" PRIu64 ",\n", bytes_from_host);
    fprintf(file, "  \"bytes_to_host\": %" PRIu64 ",\n", bytes_to_host);
    fprintf(file, "  \"overlapped_waits\": %" PRIu64 ",\n", overlapped_waits);
    fprintf(file, "  \"graphs\": %" PRIu64 ",\n", graphs);
    fprintf(file, "  \"graph_launches\": %" PRIu64 "\n}\n", graph_launches);
    return fclose(file) == 0;
}

__attribute__((destructor)) static void finish_counters(void) {
    if (settings.counters_path && !write_counters(settings.counters_path))
        fprintf(stderr, "ingot-sim: cannot write %s: %s\n", settings.counters_path, strerror(errno));
    for (size_t i = 0; i < kernels.count; i++) {
        free(kernels.items[i]->kernel_name);
        free(kernels.items[i]->reads.items);
        free(kernels.items[i]);
    }
    free(kernels.items);
}
