// Flags that several commands share, as rows for their tables, and what those flags do.
#ifndef OARLOCK_CLI_COMMON_FLAGS_H_
#define OARLOCK_CLI_COMMON_FLAGS_H_

#include "cli/flags.h"

// The flags that say where and how a model runs.
typedef struct {
  const char *devices;
  int64_t threads, micro_batches;
  double timeout;
  cli_seed seed;
  bool tf32, alone, debug_nans;
} cli_executor_flags;

// clang-format off
#define CLI_DEVICES_FLAG(target) \
  {"--devices", "LIST", "Run a replica on each: cpu (the default), cpu,cpu, cuda or cuda:0,cuda:1", \
   .text = (target)}

#define CLI_EXECUTOR_FLAGS(flags) \
  CLI_DEVICES_FLAG(&(flags).devices), \
  {"--threads", "N", "CPU threads for each replica (default: the CPUs, divided among them)", \
   .count = &(flags).threads}, \
  {"--micro-batches", "N", "Run each replica's samples in this many parts, to need less memory", \
   .count = &(flags).micro_batches}, \
  {"--timeout", "SECONDS", "How long a replica waits for another (default: 300)", \
   .positive = &(flags).timeout}, \
  {"--alone", NULL, "Do not join the other processes that a launcher such as mpirun started", \
   .on = &(flags).alone}, \
  {"--tf32", NULL, "Let a GPU round the operands of float32 matmuls to TF32", .on = &(flags).tf32}, \
  {"--debug-nans", NULL, "Stop at the first op that gives a NaN, and name it (slow)", \
   .on = &(flags).debug_nans}, \
  {"--seed", "N", "Seed of all randomness (default: the model's, or 0)", .seed = &(flags).seed}

#define CLI_SIZE_FLAG(target) \
  {"--size", "NAME=N", "Set a dynamic size (default: its data's window, or the batch size)", \
   .sizes = (target)}

#define CLI_PRECISION_FLAG(target) \
  {"--precision", "TYPE", "float32, or bfloat16 or float16 for mixed precision", .text = (target)}
// clang-format on

// Returns the options that the flags ask for. The context's program must have been loaded, because
// it supplies the default seed.
oar_executor_options cli_executor_options(const cli_context *context,
                                          const cli_executor_flags *flags);

// Applies --precision to the context's program. `name` is NULL if the flag was not given.
int cli_set_precision(cli_context *context, const char *name);

#endif  // OARLOCK_CLI_COMMON_FLAGS_H_
