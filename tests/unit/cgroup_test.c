#include "runtime/base/cgroup.h"

#include "runtime/base/cores.h"
#include "runtime/exec/cpu/memory.h"
#include "tests/unit/made_up_folder.h"

// `files` is pairs of a path and a text, and then NULL.
static int64_t limit_under(bool of_memory, const char *membership, const char *const *files) {
    Folder root = folder_new();
    for (; *files; files += 2) folder_write(&root, files[0], files[1]);
    MemoryFile groups = memory_file(membership, strlen(membership));
    Cgroups cgroups = {groups.path, root.path};
    int64_t limit = of_memory ? memory_of_cgroups(cgroups) : cores_of_quota(cgroups);
    close(groups.descriptor);
    folder_remove(&root);
    return limit;
}

#define QUOTA(membership, ...) limit_under(false, membership, (const char *const[]){__VA_ARGS__, NULL})
#define MEMORY(membership, ...) limit_under(true, membership, (const char *const[]){__VA_ARGS__, NULL})

TEST(a_quota_is_rounded_up_to_whole_cores) {
    assert_int_equal(QUOTA("0::/\n", "cpu.max", "250000 100000\n"), 3);
    assert_int_equal(QUOTA("0::/\n", "cpu.max", "5000 100000\n"), 1);
    assert_int_equal(
        QUOTA("3:cpu,cpuacct:/a\n", "cpu/a/cpu.cfs_quota_us", "200000\n", "cpu/a/cpu.cfs_period_us", "50000\n"), 4);
}

TEST(the_tightest_parent_counts) {
    assert_int_equal(QUOTA("0::/a/b/c\n", "a/b/c/cpu.max", "max 100000\n", "a/b/cpu.max", "200000 100000\n",
                           "a/cpu.max", "800000 100000\n"),
                     2);
    assert_int_equal(QUOTA("0::/docker/unseen\n", "cpu.max", "600000 100000\n"), 6);
}

TEST(no_quota_is_no_limit) {
    assert_int_equal(QUOTA("0::/\n", "cpu.max", "max 100000\n"), INT_MAX);
    assert_int_equal(QUOTA("1:cpu:/\n", "cpu/cpu.cfs_quota_us", "-1\n", "cpu/cpu.cfs_period_us", "100000\n"), INT_MAX);
    assert_int_equal(QUOTA("2:cpuset:/\nnonsense\n", "cpu/cpu.cfs_quota_us", "1\n", "cpu/cpu.cfs_period_us", "1\n"),
                     INT_MAX);
    assert_int_equal(cores_of_quota((Cgroups){"/no/such/file", "/no/such/folder"}), INT_MAX);
}

TEST(memory_is_limited_in_both_versions_and_by_parents) {
    assert_int_equal(MEMORY("0::/a/b\n", "a/b/memory.max", "max\n", "a/memory.max", "5000000000\n"), 5000000000);
    assert_int_equal(MEMORY("0::/a\n", "a/memory.max", "9000\n", "a/memory.high", "7000\n"), 7000);
    assert_int_equal(MEMORY("4:memory:/a/b\n1:cpu:/\n0::/\n", "memory/a/b/memory.limit_in_bytes",
                            "9223372036854771712\n", "memory/a/memory.limit_in_bytes", "8192\n"),
                     8192);
    assert_int_equal(MEMORY("4:memory:/docker/unseen\n", "memory/memory.limit_in_bytes", "4096\n"), 4096);
    assert_int_equal(MEMORY("0::/\n", "memory.max", "max\n"), INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_quota_is_rounded_up_to_whole_cores),
        cmocka_unit_test(the_tightest_parent_counts),
        cmocka_unit_test(no_quota_is_no_limit),
        cmocka_unit_test(memory_is_limited_in_both_versions_and_by_parents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
