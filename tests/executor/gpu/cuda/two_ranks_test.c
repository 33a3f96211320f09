// Two processes that share GPU 0 and meet by an NCCL id. NCCL refuses two ranks on one GPU of one
// host, so each claims to be a host of its own, and they talk over the loopback interface.
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/executor/sharding.h"

enum { RANKS = 2, ROWS = 13 };
enum { TIMEOUT = 20, WATCHDOG = 100 };  // These are in seconds.

static void keep_to_loopback(int rank) {
  static const char *const settings[][2] = {
      {"NCCL_SOCKET_IFNAME", "=lo"}, {"NCCL_SOCKET_FAMILY", "AF_INET"},
      {"NCCL_NET", "Socket"},        {"NCCL_NET_PLUGIN", "none"},
      {"NCCL_IB_DISABLE", "1"},      {"NCCL_P2P_DISABLE", "1"},
      {"NCCL_SHM_DISABLE", "1"},     {"NCCL_NVLS_ENABLE", "0"},
      {"NCCL_MNNVL_ENABLE", "0"},    {"NCCL_RAS_ENABLE", "0"},
      {"NCCL_MAX_CTAS", "2"},        {"NCCL_DEBUG", "INFO"}};
  for (size_t i = 0; i < OAR_COUNT(settings); i++) setenv(settings[i][0], settings[i][1], true);
  setenv("NCCL_HOSTID", oar_phrasef("test-rank-%d", rank).text, true);
  unsetenv("NCCL_COMM_ID");
}

static const char classifier[] =
    "label = int64<b>~0:3; fc = linear(T<b, 9>, units=11); h = dropout(tanh(fc));"
    "loss = cross_entropy(linear(h, units=3), label); adam(loss, learning_rate=0.01)";

// Both loops take a mean over the batch. A graph holds the scan, and the host drives the while.
static const char looping_classifier[] =
    "label = int64<b>~0:3; fc = linear(T<b, 9>, units=11);"
    "a = scan(fc, T<20>, body={g, x -> tanh(add(g, multiply(x, mean(g))))});"
    "h = while(a, condition={g -> greater(mean(abs(g)), 0.01)}, body={g -> multiply(g, 0.5)},"
    "          max_iterations=20);"
    "loss = cross_entropy(linear(h, units=3), label); adam(loss, learning_rate=0.01)";

static trial join(const char *model, int rank, const int *pipe_ends) {
  char id[OAR_NCCL_ID_BYTES];
  if (rank == 0) assert_ok(oar_nccl_id_create(id));
  assert_int_equal(rank ? read(pipe_ends[0], id, sizeof id) : write(pipe_ends[1], id, sizeof id),
                   sizeof id);
  trial t = {batch_sketch(OAR_FLOAT64, ROWS)};
  sketch_add(t.s, "%s", model);
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = "cuda:0";
  options.rank = rank;
  options.world_size = RANKS;
  options.nccl_id = id;
  options.timeout = TIMEOUT;
  assert_ok(oar_executor_create(t.s->program, &options, &t.executor));
  return t;
}

// This process never starts CUDA, so it may fork.
static void on_each_rank(const char *model, void (*work)(trial t, int rank)) {
  int pipe_ends[2];
  pid_t ranks[RANKS];
  assert_int_equal(pipe(pipe_ends), 0);
  fflush(NULL);
  for (int rank = 0; rank < RANKS; rank++) {
    ranks[rank] = fork();
    if (ranks[rank]) continue;
    alarm(WATCHDOG);
    setenv("CMOCKA_TEST_ABORT", "1", true);
    keep_to_loopback(rank);
    close(pipe_ends[rank]);
    trial t = join(model, rank, pipe_ends);
    work(t, rank);
    trial_end(t);
    exit(0);
  }
  close(pipe_ends[0]);
  close(pipe_ends[1]);
  int statuses[RANKS] = {-1, -1};
  for (int rank = 0; rank < RANKS; rank++) {
    if (ranks[rank] > 0) waitpid(ranks[rank], &statuses[rank], 0);
  }
  assert_int_equal(statuses[0] | statuses[1], 0);
}

static void follow_one_cpu(trial t, int steps) {
  trial cpu = trial_start(t.s, oracle);
  const fetch_list names = {(const char *[]){"loss", "h", "fc.weight"}, 3};
  for (int step = 0; step < steps; step++) {
    const oar_tensor *expected = trial_run(cpu, TRAINING, &names),
                     *actual = trial_run(t, TRAINING, &names);
    OAR_EACH (name, names) assert_true(tensors_agree(*name, *actual++, *expected++, 0, 1e-9));
  }
  oar_executor_free(cpu.executor);
}

static void fail_and_then_train(trial t, int rank) {
  (void)rank;
  int64_t *last_label = (int64_t *)sketch_feed_of(t.s, "label")->data + ROWS - 1;
  *last_label = 3;
  assert_fails(trial_try(t, "loss"), "label 3 in row 12 is outside [0, 3)");
  *last_label = 0;
  follow_one_cpu(t, 20);
}

TEST(both_see_a_bad_label_and_then_train_as_one_device_would) {
  on_each_rank(classifier, fail_and_then_train);
}

TEST(so_they_do_with_all_reduces_in_loops) {
  on_each_rank(looping_classifier, fail_and_then_train);
}

static void lose_a_rank(trial t, int rank) {
  follow_one_cpu(t, 2);
  snapshot before = trial_snapshot(t);
  if (rank) {
    sleep(1);  // The other rank needs time to receive all its data.
    _exit(0);
  }
  assert_fails(trial_try(t, "loss"), "cuda:0: a replica has ");
  assert_true(same_snapshot(trial_snapshot(t), before));
}

TEST(when_one_exits_the_other_fails_and_keeps_its_state) { on_each_rank(classifier, lose_a_rank); }

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(both_see_a_bad_label_and_then_train_as_one_device_would),
      cmocka_unit_test(so_they_do_with_all_reduces_in_loops),
      cmocka_unit_test(when_one_exits_the_other_fails_and_keeps_its_state),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
