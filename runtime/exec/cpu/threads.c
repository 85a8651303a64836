#include "runtime/exec/cpu/threads.h"

#include "runtime/base/cores.h"
#include "runtime/exec/parallel/transport.h"

// A step of so many rows takes about as long to compute as to read its weights. With more, every processor helps.
enum { MOST_DECODING_ROWS = 4 };

// A rank is always given a count, and by default that is its whole share of the cores.
void cpu_threads_choose(CpuThreads *threads, DeviceChoice choice, const Transport *transport) {
    int count = device_choice_threads(choice), sharers = transport ? transport->core_sharers : 1;
    *threads = (CpuThreads){count, .decoding_count = count};
    cpu_set_t allowed;
    if (cores_given() || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    topology_read(&threads->topology, "/sys/devices", &allowed);
    if (transport) topology_keep_part(&threads->topology, transport->local_rank % sharers, sharers);
    if (transport ? count == cores_available() / sharers : !choice.threads)
        threads->decoding_count = topology_decoding_threads(&threads->topology, count);
}

Team *cpu_threads_start(const CpuThreads *threads, Error *error) {
    return cores_given() ? team_start(threads->count, NULL, NULL, 0, error)
                         : team_start_adaptive(threads->count, &threads->topology, error);
}

int cpu_threads_for_step(const CpuThreads *threads, int rows) {
    return rows <= MOST_DECODING_ROWS ? threads->decoding_count : threads->count;
}
