// Inserts the keys from the last to the first, so the position that an entry is made with is final.
#include "executor/cpu/kernels/last_occurrence.h"

#include <string.h>

#include "ops/primitive/key_hash.h"

enum { EMPTY = -1, CYCLES_PER_KEY = 16 };

static int64_t key_count(const oar_cpu_job *job) {
  return oar_element_count(&job->kernel->op->inputs[0]->type);
}

static void run_task(const oar_cpu_job *job, int64_t task, const oar_task_memory *memory) {
  (void)task;
  const int64_t *keys = oar_task_address(memory, job->kernel->inputs.items[0]);
  int64_t *positions = oar_task_address(memory, job->kernel->outputs.items[0]);
  int32_t *table = (int32_t *)memory->scratch;
  memset(table, EMPTY, job->scratch_bytes);

  int64_t count = key_count(job);
  int bits = oar_key_table_bits(count);
  for (int64_t i = count; i-- > 0;) {
    uint32_t slot = oar_first_key_slot(keys[i], bits);
    while (table[slot] != EMPTY && keys[table[slot]] != keys[i]) {
      slot = oar_next_key_slot(slot, bits);
    }
    if (table[slot] == EMPTY) table[slot] = (int32_t)i;
    positions[i] = table[slot];
  }
}

void oar_cpu_prepare_last_occurrence(oar_cpu_job *job) {
  job->run = run_task;
  job->scratch_bytes = sizeof(int32_t) << oar_key_table_bits(key_count(job));
  job->cycles = (double)key_count(job) * CYCLES_PER_KEY;
}
