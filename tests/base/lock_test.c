// The process-wide lock, across a fork.
#include "base/lock.h"

#include <sys/wait.h>
#include <unistd.h>

#include "tests/testing.h"

TEST(a_forked_child_finds_a_held_lock_free) {
  static oar_lock lock;
  oar_lock_acquire(&lock);
  pid_t child = fork();
  if (!child) {
    alarm(60);  // Ends a child that hangs.
    oar_lock_acquire(&lock);
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
  oar_lock_release(&lock);
  oar_lock_acquire(&lock);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_forked_child_finds_a_held_lock_free),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
