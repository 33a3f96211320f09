#include "cli/flags.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Misspellings -------------------------------------------------------------------------------

// The letters of the two words that are not part of their longest common subsequence.
static size_t distance_between(const char *a, const char *b) {
  size_t length = strlen(b);
  size_t *common = cli_allocate(length + 1, sizeof *common);
  for (const char *letter = a; *letter; letter++) {
    size_t diagonal = 0;
    for (size_t j = 1; j <= length; j++) {
      size_t above = common[j];
      if (tolower((unsigned char)*letter) == b[j - 1]) common[j] = diagonal + 1;
      if (common[j] < common[j - 1]) common[j] = common[j - 1];
      diagonal = above;
    }
  }
  return strlen(a) + length - 2 * common[length];
}

void cli_guess_consider(cli_guess *guess, const char *candidate) {
  size_t distance = distance_between(guess->word, candidate);
  if (2 * distance > strlen(candidate) + 1) return;
  if (guess->nearest && distance >= guess->distance) return;
  guess->nearest = candidate;
  guess->distance = distance;
}

const char *cli_guess_phrase(const cli_guess *guess) {
  return guess->nearest ? cli_format("; did you mean %s?", guess->nearest) : "";
}

// ---- Values -------------------------------------------------------------------------------------

static bool read_unsigned(const char *text, uint64_t *value) {
  char *end;
  errno = 0;
  *value = strtoull(text, &end, 10);
  return isdigit((unsigned char)*text) && !*end && !errno;
}

static bool read_count(const char *text, int64_t *count) {
  uint64_t value;
  if (!read_unsigned(text, &value) || value < 1 || value > INT64_MAX) return false;
  *count = (int64_t)value;
  return true;
}

static bool read_number(const char *text, double *value) {
  char *end;
  *value = strtod(text, &end);
  return end != text && !*end && isfinite(*value) && *value >= 0;
}

static bool read_file(const char *text, oar_data_file *file) {
  const char *equals = strchr(text, '=');
  if (!equals || equals == text || !equals[1]) return false;
  *file = (oar_data_file){cli_format("%.*s", (int)(equals - text), text), equals + 1};
  return true;
}

static bool read_size(const char *text, oar_named_size *size) {
  const char *equals = strrchr(text, '=');
  if (!equals || equals == text) return false;
  size->name = cli_format("%.*s", (int)(equals - text), text);
  return read_count(equals + 1, &size->size);
}

static bool takes_pairs(const cli_flag *flag) { return flag->files || flag->sizes; }

static bool takes_several(const cli_flag *flag) { return flag->list || takes_pairs(flag); }

// Gives what the value should have been, or NULL. A list never needs more than `capacity` items.
static const char *store(const cli_flag *flag, const char *text, size_t capacity) {
  if (flag->count) {
    if (!read_count(text, flag->count)) return "a whole number of at least 1";
  } else if (flag->seed) {
    flag->seed->is_set = true;
    if (!read_unsigned(text, &flag->seed->value)) return "a whole number from 0 to 2^64 - 1";
  } else if (flag->number) {
    if (!read_number(text, flag->number)) return "a number such as 0.5 that is not negative";
  } else if (flag->positive) {
    if (!read_number(text, flag->positive) || *flag->positive == 0) return "a number above 0";
  } else if (flag->files) {
    if (!flag->files->items) flag->files->items = cli_allocate(capacity, sizeof(oar_data_file));
    if (!read_file(text, &flag->files->items[flag->files->count++])) return flag->value_name;
  } else if (flag->sizes) {
    if (!flag->sizes->items) flag->sizes->items = cli_allocate(capacity, sizeof(oar_named_size));
    if (!read_size(text, &flag->sizes->items[flag->sizes->count++])) {
      return "NAME=N, with a whole number of at least 1";
    }
  } else if (!*text) {
    return flag->value_name;
  } else if (flag->list) {
    if (!flag->list->items) flag->list->items = cli_allocate(capacity, sizeof(char *));
    flag->list->items[flag->list->count++] = text;
  } else {
    *flag->text = text;
  }
  return NULL;
}

// ---- Arguments ----------------------------------------------------------------------------------

typedef struct {
  const cli_context *context;
  const cli_syntax *syntax;
  char **next;
  size_t argument_count;
  const cli_flag *open_list;  // Takes the plain words that follow it.
} reader;

static _Noreturn void print_help(const reader *r) {
  printf("Usage: oarlock %s", r->context->command);
  if (r->syntax->operand) printf(" %s", r->syntax->operand_name);
  if (r->syntax->second) printf(" %s", r->syntax->second_name);
  printf(r->syntax->flag_count ? " [FLAGS]\n\n%s.\n\nFlags:\n" : "\n\n%s.\n", r->context->summary);
  for (size_t i = 0; i < r->syntax->flag_count; i++) {
    const cli_flag *flag = &r->syntax->flags[i];
    const char *form = cli_format("%s %s%s", flag->name, flag->on ? "" : flag->value_name,
                                  takes_several(flag) ? "..." : "");
    printf("  %-23s%s\n", form, flag->help);
  }
  exit(CLI_SUCCESS);
}

static int read_value(const reader *r, const cli_flag *flag, const char *text) {
  const char *wanted = store(flag, text, r->argument_count);
  if (!wanted) return CLI_SUCCESS;
  return cli_misuse(r->context, "%s takes %s, not \"%s\"", flag->name, wanted, text);
}

static int read_flag(reader *r, const char *word) {
  const char *equals = strchrnul(word, '=');
  cli_guess guess = {.word = cli_format("%.*s", (int)(equals - word), word)};
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) print_help(r);
  const cli_flag *flag = NULL;
  for (size_t i = 0; i < r->syntax->flag_count; i++) {
    if (strcmp(r->syntax->flags[i].name, guess.word) == 0) flag = &r->syntax->flags[i];
    cli_guess_consider(&guess, r->syntax->flags[i].name);
  }
  if (!flag) {
    return cli_misuse(r->context, "unknown flag %s%s", guess.word, cli_guess_phrase(&guess));
  }
  r->open_list = takes_several(flag) ? flag : NULL;
  if (flag->on) {
    *flag->on = true;
    return *equals ? cli_misuse(r->context, "%s takes no value", flag->name) : CLI_SUCCESS;
  }
  if (*equals) return read_value(r, flag, equals + 1);
  if (*r->next && strncmp(*r->next, "--", 2) != 0) return read_value(r, flag, *r->next++);
  return cli_misuse(r->context, "%s needs a value: %s %s", flag->name, flag->name,
                    flag->value_name);
}

static int read_word(const reader *r, const char *word) {
  bool is_pair = r->open_list && takes_pairs(r->open_list) && strchr(word, '=');
  const char **operand = r->syntax->operand;
  if (operand && *operand) operand = r->syntax->second;
  if (operand && !*operand && !is_pair) {
    *operand = word;
    return CLI_SUCCESS;
  }
  if (r->open_list) return read_value(r, r->open_list, word);
  return cli_misuse(r->context, "unexpected argument \"%s\"", word);
}

int cli_parse(const cli_context *context, const cli_syntax *syntax) {
  reader r = {context, syntax, context->arguments};
  while (context->arguments[r.argument_count]) r.argument_count++;
  for (bool in_flags = true; *r.next;) {
    const char *word = *r.next++;
    if (in_flags && strcmp(word, "--") == 0) {
      in_flags = false;
    } else {
      CLI_CHECK(in_flags && *word == '-' ? read_flag(&r, word) : read_word(&r, word));
    }
  }
  if (!syntax->operand || *syntax->operand || *syntax->operand_name == '[') return CLI_SUCCESS;
  return cli_misuse(context, "%s is missing", syntax->operand_name);
}

static int clamped(int64_t count) { return count < INT_MAX ? (int)count : INT_MAX; }

int cli_set_precision(cli_context *context, const char *name) {
  static const oar_dtype choices[] = {OAR_FLOAT32, OAR_BFLOAT16, OAR_FLOAT16};
  if (!name) return CLI_SUCCESS;
  for (size_t i = 0; i < CLI_COUNT(choices); i++) {
    if (strcasecmp(name, oar_dtype_name(choices[i])) != 0) continue;
    context->training.precision = choices[i];
    return cli_report(oar_program_set_training(context->program, &context->training));
  }
  return cli_misuse(context, "--precision takes float32, bfloat16 or float16, not \"%s\"", name);
}

oar_executor_options cli_executor_options(const cli_context *context,
                                          const cli_placement *placement) {
  oar_executor_options options = OAR_EXECUTOR_OPTIONS_INIT;
  options.devices = placement->devices;
  options.threads = clamped(placement->threads);
  if (placement->micro_batches) options.micro_batches = clamped(placement->micro_batches);
  if (placement->timeout > 0) options.timeout = placement->timeout;
  if (placement->alone) options.world_size = 1;
  options.debug_nans = placement->debug_nans;
  options.tf32 = placement->tf32;
  options.seed = placement->seed.is_set ? placement->seed.value : context->training.seed;
  return options;
}
