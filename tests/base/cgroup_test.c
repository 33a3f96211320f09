// Reads cgroup limits from imitations of /proc and /sys. Each case builds one in a scratch folder.
#include "base/cgroup.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "tests/base/process.h"

// `files` holds pairs of a path and its contents, and ends with NULL.
static oar_cgroup_limits limits_of(const char *root, const char *const *files) {
  for (; *files; files += 2) {
    const oar_phrase name = oar_phrasef("%s/%s", root, files[0]);
    for (const char *slash = name.text; (slash = strchr(slash, '/')); slash++) {
      mkdir(testing_scratch(oar_phrasef("%.*s", (int)(slash - name.text), name.text).text).text,
            0777);
    }
    testing_write_text(name.text, files[1]);
  }
  return oar_read_cgroup_limits(testing_scratch(root).text);
}

static void assert_limits(oar_cgroup_limits actual, oar_cgroup_limits expected) {
  assert_near(actual.cpus, expected.cpus, 0);
  assert_near(actual.memory, expected.memory, 0);
  assert_near(actual.swap, expected.swap, 0);
  assert_near(actual.memory_and_swap, expected.memory_and_swap, 0);
}

static const char unified[] =
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "35 22 0:30 / /sys/fs/cgroup rw,nosuid shared:9 master:2 - cgroup2 cgroup2 rw,nsdelegate\n";

static const oar_cgroup_limits none = {INFINITY, INFINITY, INFINITY, INFINITY};

// clang-format off
TEST(a_container_of_version_2_sees_its_group_as_the_root) {
  const char *const *files = ARGUMENTS(
      "proc/self/cgroup", "0::/\n",
      "proc/self/mountinfo", unified,
      "sys/fs/cgroup/cpu.max", "150000 100000\n",
      "sys/fs/cgroup/memory.max", "8589934592\n",
      "sys/fs/cgroup/memory.swap.max", "0\n");
  assert_limits(limits_of("container", files), (oar_cgroup_limits){1.5, 0x1p33, 0, INFINITY});
}

TEST(the_tightest_group_on_the_way_up_counts) {
  const char *const *files = ARGUMENTS(
      "proc/self/cgroup", "0::/pods/pod:1/app\n",
      "proc/self/mountinfo", unified,
      "sys/fs/cgroup/pods/cpu.max", "100000 50000\n",
      "sys/fs/cgroup/pods/memory.max", "5000\n",
      "sys/fs/cgroup/pods/pod:1/cpu.max", "400000 100000\n",
      "sys/fs/cgroup/pods/pod:1/memory.max", "3000\n",
      "sys/fs/cgroup/pods/pod:1/app/cpu.max", "max 100000\n",
      "sys/fs/cgroup/pods/pod:1/app/memory.max", "max\n",
      "sys/fs/cgroup/pods/other/cpu.max", "1000 100000\n");
  assert_limits(limits_of("nested", files), (oar_cgroup_limits){2, 3000, INFINITY, INFINITY});
}

TEST(version_1_has_a_mount_for_each_controller_and_may_show_only_a_part) {
  const char *const *files = ARGUMENTS(
      "proc/self/cgroup", "5:cpuset:/\n4:memory:/a job/step\n3:cpuacct,cpu:/box/in\n0::/\n",
      "proc/self/mountinfo",
      "36 27 0:31 / /groups/cpuset rw - cgroup cgroup rw,cpuset\n"
      "37 27 0:32 /bo /groups/other rw - cgroup cgroup rw,cpuacct,cpu\n"
      "38 27 0:32 /box /groups/cpu,cpuacct rw - cgroup cgroup rw,cpuacct,cpu\n"
      "39 27 0:33 /a\\040job /groups/the\\040memory rw - cgroup cgroup rw,memory\n"
      "40 27 0:34 / /groups/unified rw - cgroup2 cgroup2 rw\n",
      "groups/other/cpu.cfs_quota_us", "1000\n",
      "groups/other/cpu.cfs_period_us", "100000\n",
      "groups/cpu,cpuacct/cpu.cfs_quota_us", "300000\n",
      "groups/cpu,cpuacct/cpu.cfs_period_us", "100000\n",
      "groups/cpu,cpuacct/in/cpu.cfs_quota_us", "-1\n",
      "groups/cpu,cpuacct/in/cpu.cfs_period_us", "100000\n",
      "groups/the memory/memory.limit_in_bytes", "9223372036854771712\n",
      "groups/the memory/memory.memsw.limit_in_bytes", "7000\n",
      "groups/the memory/step/memory.limit_in_bytes", "4096\n");
  assert_limits(limits_of("version_1", files), (oar_cgroup_limits){3, 4096, INFINITY, 7000});
}

TEST(what_cannot_be_read_limits_nothing) {
  assert_limits(oar_read_cgroup_limits(testing_scratch("absent").text), none);
  const char *const *files = ARGUMENTS(
      "proc/self/cgroup", "\nnonsense\n0::/\n",
      "proc/self/mountinfo", "\n1 2\n35 22 0:30 / /groups rw - cgroup2 none rw",
      "groups/cpu.max", "50000",
      "groups/memory.max", "");
  assert_limits(limits_of("garbled", files), none);
}
// clang-format on

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_container_of_version_2_sees_its_group_as_the_root),
      cmocka_unit_test(the_tightest_group_on_the_way_up_counts),
      cmocka_unit_test(version_1_has_a_mount_for_each_controller_and_may_show_only_a_part),
      cmocka_unit_test(what_cannot_be_read_limits_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
