// Parses a command's arguments by a table of flags, from which its --help is printed too. A flag is
// never matched by a prefix, so adding a flag breaks no script.
#ifndef OARLOCK_CLI_FLAGS_H_
#define OARLOCK_CLI_FLAGS_H_

#include "base/spelling.h"
#include "cli/context.h"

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

// A row of a command's table of flags: the three columns of its help, and then one pointer. That
// pointer says what kind of value the flag takes, and receives the value if the flag is given.
typedef struct {
  const char *name, *value_name, *help;
  bool *on;           // The flag takes no value.
  const char **text;  // Any text but the empty one.
  int64_t *count;     // A whole number of at least 1.
  double *number;     // A finite number that is not negative.
  double *positive;   // A finite number above 0.
  cli_seed *seed;     // An unsigned 64-bit integer.
  // A flag of these kinds may be repeated, or followed by several values.
  cli_list *list;    // Plain words.
  cli_files *files;  // INPUT=FILE pairs.
  cli_sizes *sizes;  // NAME=N pairs.
} cli_flag;

typedef struct {
  const char *operand_name;  // The operand's name in the help. "[TYPE]" would be optional.
  const char **operand;      // Receives the first positional argument. NULL if there is none.
  const cli_flag *flags;
  size_t flag_count;
  const char *second_operand_name;
  const char **second_operand;  // Receives an optional second one. NULL if there is none.
} cli_syntax;

// Parses the context's arguments. For --help, it prints the help and ends the process.
int cli_parse(const cli_context *context, const cli_syntax *syntax);

// Returns `; did you mean NEAREST?` for a misspelt flag or command, or else an empty string.
const char *cli_suggestion_hint(const oar_suggestion *suggestion);

#endif  // OARLOCK_CLI_FLAGS_H_
