#include "runtime/base/topology.h"

#include "runtime/exec/cpu/numa.h"
#include "runtime/exec/cpu/threads.h"
#include "tests/unit/made_up_folder.h"

static Folder devices;
static Topology topology;

static void write_for_cpu(int id, const char *name, const char *text) {
    char path[128];
    snprintf(path, sizeof path, "system/cpu/cpu%d/%s", id, name);
    folder_write(&devices, path, text);
}

// Processor i of the first `cores` shares its core with i + `cores`, or 2i with 2i + 1.
static void add_siblings(int cores, bool are_adjacent) {
    for (int core = 0; core < cores; core++) {
        int first = are_adjacent ? 2 * core : core, second = first + (are_adjacent ? 1 : cores);
        char list[32];
        snprintf(list, sizeof list, "%d%c%d\n", first, are_adjacent ? '-' : ',', second);
        write_for_cpu(first, "topology/thread_siblings_list", list);
        write_for_cpu(second, "topology/thread_siblings_list", list);
    }
}

static void add_two_sockets(void) {
    add_siblings(8, false);
    folder_write(&devices, "system/node/has_cpu", "0,2\n");
    folder_write(&devices, "system/node/node0/cpulist", "0,2,4,6,8,10,12,14\n");
    folder_write(&devices, "system/node/node2/cpulist", "1,3,5,7,9,11,13,15\n");
}

// `allowed` has a bit for each processor.
static void read_with(unsigned allowed) {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (int id = 0; id < 32; id++)
        if (allowed >> id & 1) CPU_SET(id, &set);
    topology_read(&topology, devices.path, &set);
}

// Their ids, in the order of the workers.
static const char *processors_of(int threads) {
    static char text[256];
    Processor assigned[32];
    if (!topology_assign(&topology, threads, assigned)) return "any";
    for (int i = 0, length = 0; i < threads; i++) length += sprintf(text + length, i ? " %d" : "%d", assigned[i].id);
    return text;
}

static const char *decoding(void) {
    return processors_of(topology_decoding_threads(&topology, topology.count));
}

TEST(a_core_decodes_with_one_of_its_threads) {
    add_siblings(4, true);
    read_with(0xff);
    assert_string_equal(decoding(), "0 2 4 6");
    assert_string_equal(processors_of(8), "0 2 4 6 1 3 5 7");
    assert_false(topology.is_numa);
    read_with(0x3e);
    assert_string_equal(decoding(), "1 2 4");
}

TEST(a_team_that_takes_only_some_cores_is_not_placed) {
    add_siblings(4, false);
    read_with(0xff);
    assert_int_equal(topology_decoding_threads(&topology, 3), 3); // as under a quota
    assert_int_equal(topology_decoding_threads(&topology, 6), 4);
    assert_string_equal(processors_of(3), "any");
    assert_string_equal(processors_of(6), "any");
}

TEST(intels_efficiency_cores_decode_only_beside_few_others) {
    add_siblings(4, true);
    folder_write(&devices, "cpu_atom/cpus", "8-11\n");
    read_with(0xfff);
    assert_string_equal(decoding(), "0 2 4 6");
    assert_string_equal(processors_of(12), "0 2 4 6 8 9 10 11 1 3 5 7");
    read_with(0xf0f);
    assert_string_equal(decoding(), "0 2 8 9 10 11");
    read_with(0xf00);
    assert_string_equal(decoding(), "8 9 10 11");
}

TEST(dense_cores_are_told_by_capacity_and_favoured_ones_are_not) {
    static const char *const capacities[] = {"1024\n", "660\n", "1002\n", "660\n", "970\n", "660\n", "1024\n", "660\n"};
    add_siblings(8, false);
    for (int id = 0; id < 16; id++) write_for_cpu(id, "cpu_capacity", capacities[id % 8]);
    read_with(0xffff);
    assert_string_equal(decoding(), "0 2 4 6");
    read_with(0xaaaa);
    assert_string_equal(decoding(), "1 3 5 7");
}

TEST(a_nodes_workers_are_neighbours_and_their_weights_are_on_it) {
    add_two_sockets();
    read_with(0xffff);
    assert_true(topology.is_numa);
    assert_string_equal(decoding(), "0 2 4 6 1 3 5 7");
    assert_string_equal(processors_of(16), "0 2 4 6 8 10 12 14 1 3 5 7 9 11 13 15");
    read_with(0x5757); // four cores of one node and one of the other
    enum { PANELS = 40, PANEL_BYTES = 5000 };
    Processor for_weights[5], workers[10];
    assert_true(topology_assign(&topology, 5, for_weights));
    for (int threads = 5; threads <= 10; threads += 5) {
        assert_true(topology_assign(&topology, threads, workers));
        for (int i = 0; i < threads; i++) {
            Share share = share_of(i, threads, PANELS);
            assert_int_equal(workers[i].node, i < threads * 4 / 5 ? 0 : 2);
            for (int byte = share.begin * PANEL_BYTES; byte < share.end * PANEL_BYTES; byte += PANEL_BYTES - 1)
                assert_int_equal(numa_node_of(for_weights, 5, byte, (uint64_t)PANELS * PANEL_BYTES), workers[i].node);
        }
    }
}

TEST(ranks_get_whole_cores_and_nodes_of_their_own) {
    add_two_sockets();
    static const char *const halves[] = {"0 2 4 6 8 10 12 14", "1 3 5 7 9 11 13 15"}, *const thirds[] = {"0 2", "4 6",
                                                                                                         "1 3"};
    for (int rank = 0; rank < 2; rank++) {
        read_with(0xffff), topology_keep_part(&topology, rank, 2);
        assert_string_equal(processors_of(8), halves[rank]);
    }
    for (int rank = 0; rank < 3; rank++) {
        read_with(0xffff), topology_keep_part(&topology, rank, 3);
        assert_string_equal(decoding(), thirds[rank]);
    }
    read_with(0xffff), topology_keep_part(&topology, 8, 9);
    assert_int_equal(topology_decoding_threads(&topology, 1), 1);
    assert_string_equal(processors_of(1), "any");
}

static int threads_for(int64_t kernel_bytes, int rows) {
    CpuThreads threads = {topology.count, .topology = topology};
    cpu_threads_fit(&threads, kernel_bytes);
    return cpu_threads_for_step(&threads, rows);
}

TEST(a_step_has_more_threads_with_more_rows_and_larger_kernels) {
    add_siblings(16, false);
    read_with(0xffffffff);
    assert_int_equal(threads_for(10 << 20, 1), 16);
    assert_int_equal(threads_for(10 << 20, 4), 16);
    assert_int_equal(threads_for(10 << 20, 5), 32);
    assert_int_equal(threads_for(0, 1), 1);
    assert_int_equal(threads_for(50000, 1), 2);
    assert_int_equal(threads_for(50000, 8), 2);
    assert_int_equal(threads_for(50000, 32), 8);
    assert_int_equal(threads_for(50000, 512), 32);
}

TEST(missing_and_odd_files_leave_every_processor_a_core) {
    read_with(0x1f);
    assert_string_equal(decoding(), "0 1 2 3 4");
    folder_write(&devices, "cpu_atom/cpus", "\n");
    folder_write(&devices, "system/node/has_cpu", "5,99999999999999999999\n");
    write_for_cpu(0, "cpu_capacity", "1024\n");
    write_for_cpu(1, "cpu_capacity", "unknown\n");
    write_for_cpu(2, "topology/thread_siblings_list", "2-99999999999999999999,7--3");
    read_with(0x1f);
    assert_string_equal(decoding(), "0 1 2 3 4");
    assert_false(topology.is_numa);
}

static int make_devices(void **state) {
    return (void)state, devices = folder_new(), 0;
}

static int remove_devices(void **state) {
    return (void)state, folder_remove(&devices), 0;
}

#define ON_A_NEW_MACHINE(test) cmocka_unit_test_setup_teardown(test, make_devices, remove_devices)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_A_NEW_MACHINE(a_core_decodes_with_one_of_its_threads),
        ON_A_NEW_MACHINE(a_team_that_takes_only_some_cores_is_not_placed),
        ON_A_NEW_MACHINE(intels_efficiency_cores_decode_only_beside_few_others),
        ON_A_NEW_MACHINE(dense_cores_are_told_by_capacity_and_favoured_ones_are_not),
        ON_A_NEW_MACHINE(a_nodes_workers_are_neighbours_and_their_weights_are_on_it),
        ON_A_NEW_MACHINE(ranks_get_whole_cores_and_nodes_of_their_own),
        ON_A_NEW_MACHINE(a_step_has_more_threads_with_more_rows_and_larger_kernels),
        ON_A_NEW_MACHINE(missing_and_odd_files_leave_every_processor_a_core),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
