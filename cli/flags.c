// Parses flags and their values, and prints a command's help.
#include "cli/flags.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/output.h"

typedef struct {
  const cli_context *context;
  const cli_syntax *syntax;
  char **next;                // The arguments that have not been read.
  size_t argument_count;      // No list can have more items than this.
  const cli_flag *open_list;  // The latest flag, if it also takes the plain words that follow it.
} parser;

static bool takes_pairs(const cli_flag *flag) { return flag->files || flag->sizes; }

static bool takes_several(const cli_flag *flag) { return flag->list || takes_pairs(flag); }

// ---- Values -------------------------------------------------------------------------------------

static bool parse_unsigned(const char *text, uint64_t *value) {
  // strtoull() alone would accept leading spaces and a minus sign.
  if (!isdigit((unsigned char)*text)) return false;
  char *end;
  errno = 0;
  *value = strtoull(text, &end, 10);
  return !*end && !errno;
}

static bool parse_count(const char *text, int64_t *count) {
  uint64_t value;
  if (!parse_unsigned(text, &value) || value < 1 || value > INT64_MAX) return false;
  *count = (int64_t)value;
  return true;
}

static bool parse_number(const char *text, double *value) {
  char *end;
  *value = strtod(text, &end);
  return end != text && !*end && isfinite(*value) && *value >= 0;
}

// A path may contain "=", so the first one ends the input's name.
static bool append_file(const parser *p, cli_files *files, const char *text) {
  const char *equals = strchr(text, '=');
  if (!equals || equals == text || !equals[1]) return false;
  if (!files->items) files->items = cli_allocate(p->argument_count, sizeof *files->items);
  const char *input = cli_format("%.*s", (int)(equals - text), text);
  files->items[files->count++] = (oar_data_file){.input = input, .file = equals + 1};
  return true;
}

// A size's name may contain "=", so the last one ends it.
static bool append_size(const parser *p, cli_sizes *sizes, const char *text) {
  const char *equals = strrchr(text, '=');
  int64_t size;
  if (!equals || equals == text || !parse_count(equals + 1, &size)) return false;
  if (!sizes->items) sizes->items = cli_allocate(p->argument_count, sizeof *sizes->items);
  const char *name = cli_format("%.*s", (int)(equals - text), text);
  sizes->items[sizes->count++] = (oar_named_size){.name = name, .size = size};
  return true;
}

static void append_word(const parser *p, cli_list *list, const char *text) {
  if (!list->items) list->items = cli_allocate(p->argument_count, sizeof *list->items);
  list->items[list->count++] = text;
}

// Stores a flag's value and returns NULL, or returns a description of what the flag expects.
static const char *store_value(const parser *p, const cli_flag *flag, const char *text) {
  if (flag->count) {
    if (!parse_count(text, flag->count)) return "a whole number of at least 1";
  } else if (flag->seed) {
    flag->seed->is_set = true;
    if (!parse_unsigned(text, &flag->seed->value)) return "a whole number from 0 to 2^64 - 1";
  } else if (flag->number) {
    if (!parse_number(text, flag->number)) return "a number such as 0.5 that is not negative";
  } else if (flag->positive) {
    if (!parse_number(text, flag->positive) || *flag->positive == 0) return "a number above 0";
  } else if (flag->files) {
    if (!append_file(p, flag->files, text)) return flag->value_name;
  } else if (flag->sizes) {
    if (!append_size(p, flag->sizes, text)) return "NAME=N, with a whole number of at least 1";
  } else if (!*text) {
    return flag->value_name;
  } else if (flag->list) {
    append_word(p, flag->list, text);
  } else {
    *flag->text = text;
  }
  return NULL;
}

static int parse_value(const parser *p, const cli_flag *flag, const char *text) {
  const char *expected = store_value(p, flag, text);
  if (!expected) return CLI_SUCCESS;
  return cli_usage_error(p->context, "%s takes %s, not \"%s\"", flag->name, expected, text);
}

// ---- Help ---------------------------------------------------------------------------------------

static _Noreturn void print_help_and_exit(const parser *p) {
  const cli_syntax *syntax = p->syntax;
  printf("Usage: oarlock %s", p->context->command);
  if (syntax->operand) printf(" %s", syntax->operand_name);
  if (syntax->second_operand) printf(" %s", syntax->second_operand_name);
  if (syntax->flag_count) printf(" [FLAGS]");
  printf("\n\n%s.\n", p->context->summary);
  if (syntax->flag_count) printf("\nFlags:\n");
  for (size_t i = 0; i < syntax->flag_count; i++) {
    const cli_flag *flag = &syntax->flags[i];
    const char *usage = cli_format("%s %s%s", flag->name, flag->on ? "" : flag->value_name,
                                   takes_several(flag) ? "..." : "");
    printf("  %-25s%s\n", usage, flag->help);
  }
  exit(CLI_SUCCESS);
}

const char *cli_suggestion_hint(const oar_suggestion *suggestion) {
  return suggestion->nearest ? cli_format("; did you mean %s?", suggestion->nearest) : "";
}

// ---- Arguments ----------------------------------------------------------------------------------

static const cli_flag *find_flag(const cli_syntax *syntax, const char *name) {
  for (size_t i = 0; i < syntax->flag_count; i++) {
    if (strcmp(syntax->flags[i].name, name) == 0) return &syntax->flags[i];
  }
  return NULL;
}

static int refuse_unknown_flag(const parser *p, const char *name) {
  oar_suggestion suggestion = {.name = name, .may_be_abbreviated = true};
  for (size_t i = 0; i < p->syntax->flag_count; i++) {
    oar_suggestion_consider(&suggestion, p->syntax->flags[i].name);
  }
  return cli_usage_error(p->context, "unknown flag %s%s", name, cli_suggestion_hint(&suggestion));
}

// `word` is "--flag=value", or "--flag" with any value in the next argument.
static int parse_flag(parser *p, const char *word) {
  if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) print_help_and_exit(p);
  const char *name_end = strchrnul(word, '=');
  const char *name = cli_format("%.*s", (int)(name_end - word), word);
  const char *value = *name_end ? name_end + 1 : NULL;
  const cli_flag *flag = find_flag(p->syntax, name);
  if (!flag) return refuse_unknown_flag(p, name);
  p->open_list = takes_several(flag) ? flag : NULL;
  if (flag->on) {
    *flag->on = true;
    return value ? cli_usage_error(p->context, "%s takes no value", name) : CLI_SUCCESS;
  }
  bool value_follows = *p->next && strncmp(*p->next, "--", 2) != 0;
  if (!value && value_follows) value = *p->next++;
  if (value) return parse_value(p, flag, value);
  return cli_usage_error(p->context, "%s needs a value: %s %s", name, name, flag->value_name);
}

// Returns where the next operand goes, or NULL if the command has all of its operands.
static const char **next_operand(const cli_syntax *syntax) {
  if (syntax->operand && !*syntax->operand) return syntax->operand;
  if (syntax->second_operand && !*syntax->second_operand) return syntax->second_operand;
  return NULL;
}

// A plain word is an operand while any is missing, and otherwise continues the open list. But after
// a flag that takes pairs, a word with "=" is always another pair.
static int parse_plain_word(const parser *p, const char *word) {
  bool is_pair = p->open_list && takes_pairs(p->open_list) && strchr(word, '=');
  const char **operand = next_operand(p->syntax);
  if (operand && !is_pair) {
    *operand = word;
    return CLI_SUCCESS;
  }
  if (p->open_list) return parse_value(p, p->open_list, word);
  return cli_usage_error(p->context, "unexpected argument \"%s\"", word);
}

int cli_parse(const cli_context *context, const cli_syntax *syntax) {
  parser p = {.context = context, .syntax = syntax, .next = context->arguments};
  while (context->arguments[p.argument_count]) p.argument_count++;
  bool flags_have_ended = false;  // After "--", every word is a plain one.
  while (*p.next) {
    const char *word = *p.next++;
    if (flags_have_ended || word[0] != '-') {
      CLI_CHECK(parse_plain_word(&p, word));
    } else if (strcmp(word, "--") == 0) {
      flags_have_ended = true;
    } else {
      CLI_CHECK(parse_flag(&p, word));
    }
  }
  bool needs_operand = syntax->operand && syntax->operand_name[0] != '[';
  if (!needs_operand || *syntax->operand) return CLI_SUCCESS;
  return cli_usage_error(context, "%s is missing", syntax->operand_name);
}
