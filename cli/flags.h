// Reads a command's arguments by a table, from which its --help is printed too. A flag is never
// matched by a prefix, so adding one breaks no script.
#ifndef OARLOCK_CLI_FLAGS_H_
#define OARLOCK_CLI_FLAGS_H_

#include "cli/cli.h"

typedef struct {
  bool is_set;
  uint64_t value;
} cli_seed;

typedef struct {
  oar_data_file *items;
  size_t count;
} cli_files;

typedef struct {
  oar_named_size *items;
  size_t count;
} cli_sizes;

// Exactly one of the pointers is set, and says what kind of flag this is.
typedef struct {
  const char *name, *value_name, *help;
  bool *on;
  const char **text;
  int64_t *count;  // At least 1.
  double *number;  // Finite and not negative.
  double *positive;
  cli_seed *seed;
  cli_list *list;  // This and the next two may be repeated, or followed by several values.
  cli_files *files;
  cli_sizes *sizes;
} cli_flag;

typedef struct {
  const char *operand_name;  // In brackets if it is optional, and NULL if there is none.
  const char **operand;
  const cli_flag *flags;
  size_t flag_count;
  const char *second_name;  // Of an optional operand after the first.
  const char **second;
} cli_syntax;

// Gives the exit status. For --help it prints the help and ends the process.
int cli_parse(const cli_context *context, const cli_syntax *syntax);

// Finds what a misspelt word was meant to be. It starts as {.word = the_unknown_word}.
typedef struct {
  const char *word, *nearest;
  size_t distance;
} cli_guess;

void cli_guess_consider(cli_guess *guess, const char *candidate);
const char *cli_guess_phrase(const cli_guess *guess);  // `; did you mean NEAREST?`, or nothing.

// The flags that say where a model runs.
typedef struct {
  const char *devices;
  int64_t threads, micro_batches;
  double timeout;
  cli_seed seed;
  bool tf32, alone, debug_nans;
} cli_placement;

// clang-format off
#define CLI_DEVICES_FLAG(target) \
  {"--devices", "LIST", "A replica on each: cpu (the default), cpu,cpu, cuda or cuda:0,cuda:1", .text = (target)}
#define CLI_PLACEMENT_FLAGS(placement) \
  CLI_DEVICES_FLAG(&(placement).devices), \
  {"--threads", "N", "CPU threads of a replica (default: its share of the CPUs)", \
   .count = &(placement).threads}, \
  {"--micro-batches", "N", "Take a replica's samples in this many turns, to need less memory", \
   .count = &(placement).micro_batches}, \
  {"--timeout", "SECONDS", "How long a replica waits for another (default: 300)", \
   .positive = &(placement).timeout}, \
  {"--alone", NULL, "Do not join the other processes that a launcher started", \
   .on = &(placement).alone}, \
  {"--tf32", NULL, "Let a GPU round the factors of matrix products", .on = &(placement).tf32}, \
  {"--debug-nans", NULL, "Stop at the first op that gives a NaN, and name it (slow)", \
   .on = &(placement).debug_nans}, \
  {"--seed", "N", "Seed of all randomness (default: the model's, or 0)", .seed = &(placement).seed}
#define CLI_SIZE_FLAG(target) \
  {"--size", "NAME=N", "Another open size (default: its data's window, or the batch size)", \
   .sizes = (target)}
// clang-format on

#define CLI_PRECISION_FLAG(target) \
  { "--precision", "TYPE", "float32, or bfloat16 or float16 for mixed precision", .text = (target) }

// Overrides the loaded program's precision, unless `name` is NULL.
int cli_set_precision(cli_context *context, const char *name);

// For the context's program, which must have been loaded.
oar_executor_options cli_executor_options(const cli_context *context,
                                          const cli_placement *placement);

#endif  // OARLOCK_CLI_FLAGS_H_
