// A recursive-descent parser for protobuf's text format. No message of program.proto contains
// itself, so the depth of recursion is bounded whatever the file holds.
#include "proto/parser.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/suggest.h"
#include "base/utf8.h"
#include "proto/fields.h"
#include "proto/lexer.h"
#include "proto/version.h"

typedef struct {
  oar_lexer lexer;
  oar_arena *arena;
  oar_hash_table *lines;
  oar_text string;  // Scratch space in which adjacent string literals are joined.
} parser;

// A message that is being read. The chain of these lets an error say which bracket is still open.
typedef struct open_message {
  const struct open_message *outer;  // The enclosing message, or NULL for the program itself.
  ProtobufCMessage *message;
  const char *name;           // The name of the field that holds the message.
  oar_text_position opening;  // The position of its opening bracket. The program has none.
} open_message;

// An entry in the table of lines. The table does not copy keys, so `message` also stores the key.
typedef struct {
  const ProtobufCMessage *message;
  int line;
} line_entry;

int oar_message_line(const oar_hash_table *lines, const void *message) {
  const line_entry *entry = oar_hash_table_find(lines, &message, sizeof message);
  return entry ? entry->line : 0;
}

static oar_error *create_message(parser *p, const ProtobufCMessageDescriptor *type, int line,
                                 ProtobufCMessage **message) {
  oar_arena *arena = p->arena;
  line_entry *entry = OAR_NEW(arena, line_entry, 1);
  *message = oar_message_create(arena, type);
  if (!entry || !*message) return oar_out_of_memory();
  *entry = (line_entry){.message = *message, .line = line};
  bool recorded = oar_hash_table_insert(arena, p->lines, &entry->message, sizeof(void *), entry);
  return recorded ? NULL : oar_out_of_memory();
}

// ---- Tokens -------------------------------------------------------------------------------------

static oar_error *advance(parser *p) { return oar_lexer_advance(&p->lexer); }

static const char *token(const parser *p) { return p->lexer.text.data; }

// Returns whether the current token is any one of the characters in `symbols`.
static bool at_symbol(const parser *p, const char *symbols) {
  return p->lexer.kind == OAR_TOKEN_SYMBOL && strchr(symbols, *token(p));
}

static bool at_name(const parser *p, const char *name) {
  return p->lexer.kind == OAR_TOKEN_NAME && strcmp(token(p), name) == 0;
}

static bool at_name_in_any_case(const parser *p, const char *lower_case) {
  if (p->lexer.kind != OAR_TOKEN_NAME || p->lexer.text.size != strlen(lower_case)) return false;
  for (size_t i = 0; lower_case[i]; i++) {
    char c = token(p)[i];
    if (c != lower_case[i] && c != lower_case[i] - 'a' + 'A') return false;
  }
  return true;
}

static bool at_integer(const parser *p) {
  return p->lexer.kind == OAR_TOKEN_DECIMAL || p->lexer.kind == OAR_TOKEN_HEX_OR_OCTAL;
}

static oar_error *skip_symbol(parser *p, const char *symbols) {
  return at_symbol(p, symbols) ? advance(p) : NULL;
}

// Describes the current token for an error message.
static oar_phrase token_phrase(const parser *p) {
  if (p->lexer.kind == OAR_TOKEN_END) return (oar_phrase){"the end of the file"};
  if (p->lexer.kind == OAR_TOKEN_STRING) return (oar_phrase){"a string"};
  return oar_phrasef("\"%.100s\"", token(p));
}

static oar_error *expected(const parser *p, const char *what,
                           const ProtobufCFieldDescriptor *field) {
  return oar_lexer_error(&p->lexer, p->lexer.place, "expected %s for \"%s\", found %s", what,
                         field->name, token_phrase(p).text);
}

// ---- Scalars. Each function leaves the lexer at the value's last token --------------------------

// Reads an integer in the range [-max_negative, max_positive], and stores it in two's complement.
static oar_error *parse_integer(parser *p, const ProtobufCFieldDescriptor *field,
                                uint64_t max_negative, uint64_t max_positive, uint64_t *value) {
  oar_text_position start = p->lexer.place;
  bool negative = at_symbol(p, "-");
  OAR_TRY(skip_symbol(p, "-"));
  if (!at_integer(p)) return expected(p, "an integer", field);
  errno = 0;
  uint64_t magnitude = strtoull(token(p), NULL, 0);
  uint64_t limit = negative ? max_negative : max_positive;
  bool has_forbidden_sign = negative && max_negative == 0;  // An unsigned field refuses even -0.
  if (errno || magnitude > limit || has_forbidden_sign) {
    return oar_lexer_error(&p->lexer, start, "%s%.100s is out of range for \"%s\"",
                           negative ? "-" : "", token(p), field->name);
  }
  *value = negative ? -magnitude : magnitude;
  return NULL;
}

static oar_error *parse_int32(parser *p, const ProtobufCFieldDescriptor *field, int32_t *value) {
  uint64_t bits = 0;
  OAR_TRY(parse_integer(p, field, (uint64_t)INT32_MAX + 1, INT32_MAX, &bits));
  *value = (int32_t)bits;
  return NULL;
}

static oar_error *parse_uint32(parser *p, const ProtobufCFieldDescriptor *field, uint32_t *value) {
  uint64_t bits = 0;
  OAR_TRY(parse_integer(p, field, 0, UINT32_MAX, &bits));
  *value = (uint32_t)bits;
  return NULL;
}

static oar_error *parse_double(parser *p, const ProtobufCFieldDescriptor *field, double *value) {
  bool negative = at_symbol(p, "-");
  OAR_TRY(skip_symbol(p, "-"));
  if (p->lexer.kind == OAR_TOKEN_DECIMAL || p->lexer.kind == OAR_TOKEN_FLOAT) {
    *value = oar_parse_number(token(p), NULL);
  } else if (at_name_in_any_case(p, "inf") || at_name_in_any_case(p, "infinity")) {
    *value = INFINITY;
  } else if (at_name_in_any_case(p, "nan")) {
    *value = NAN;
  } else {
    return expected(p, "a decimal number", field);
  }
  if (negative) *value = -*value;
  return NULL;
}

static oar_error *parse_bool(parser *p, const ProtobufCFieldDescriptor *field,
                             protobuf_c_boolean *value) {
  if (at_integer(p)) {
    uint64_t number = 0;
    OAR_TRY(parse_integer(p, field, 0, 1, &number));
    *value = number != 0;
    return NULL;
  }
  *value = at_name(p, "true") || at_name(p, "True") || at_name(p, "t");
  if (*value || at_name(p, "false") || at_name(p, "False") || at_name(p, "f")) return NULL;
  return expected(p, "true or false", field);
}

static oar_error *unknown_enum(const parser *p, oar_text_position place,
                               const ProtobufCFieldDescriptor *field, const char *given) {
  const ProtobufCEnumDescriptor *type = field->descriptor;
  oar_suggestion suggestion = {.name = given};
  oar_phrase choices = {"; it is one of"};
  for (unsigned i = 0; i < type->n_values; i++) {
    oar_suggestion_consider(&suggestion, type->values[i].name);
    choices = oar_phrasef("%s%s %s", choices.text, i ? "," : "", type->values[i].name);
  }
  if (suggestion.nearest) choices = oar_suggestion_phrase(&suggestion);
  return oar_lexer_error(&p->lexer, place, "\"%s\" cannot be %.100s%s", field->name, given,
                         choices.text);
}

static oar_error *parse_enum(parser *p, const ProtobufCFieldDescriptor *field, int32_t *value) {
  oar_text_position start = p->lexer.place;
  if (at_integer(p) || at_symbol(p, "-")) {
    OAR_TRY(parse_int32(p, field, value));
    if (protobuf_c_enum_descriptor_get_value(field->descriptor, *value)) return NULL;
    return unknown_enum(p, start, field, oar_phrasef("%d", *value).text);
  }
  if (p->lexer.kind != OAR_TOKEN_NAME) return expected(p, "a name without quotes", field);
  const ProtobufCEnumValue *named =
      protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, token(p));
  if (!named) return unknown_enum(p, start, field, token(p));
  *value = named->value;
  return NULL;
}

static oar_error *parse_scalar(parser *p, const ProtobufCFieldDescriptor *field,
                               oar_field_value *value) {
  switch (field->type) {
    case PROTOBUF_C_TYPE_INT32: return parse_int32(p, field, &value->int32);
    case PROTOBUF_C_TYPE_UINT32: return parse_uint32(p, field, &value->uint32);
    case PROTOBUF_C_TYPE_INT64:
      return parse_integer(p, field, (uint64_t)INT64_MAX + 1, INT64_MAX, &value->uint64);
    case PROTOBUF_C_TYPE_UINT64: return parse_integer(p, field, 0, UINT64_MAX, &value->uint64);
    case PROTOBUF_C_TYPE_DOUBLE: return parse_double(p, field, &value->number);
    case PROTOBUF_C_TYPE_BOOL: return parse_bool(p, field, &value->flag);
    case PROTOBUF_C_TYPE_ENUM: return parse_enum(p, field, &value->int32);
    default:
      return oar_lexer_error(&p->lexer, p->lexer.place, "the type of \"%s\" is not supported",
                             field->name);
  }
}

// ---- Fields. Each function moves past what it reads ---------------------------------------------

static oar_error *parse_fields(parser *p, const open_message *within);

static oar_error *parse_string(parser *p, const ProtobufCFieldDescriptor *field, char **value) {
  if (p->lexer.kind != OAR_TOKEN_STRING) return expected(p, "a string in quotes", field);
  oar_text_position start = p->lexer.place;
  p->string.size = 0;
  while (p->lexer.kind == OAR_TOKEN_STRING) {
    oar_text_append(&p->string, token(p), p->lexer.text.size);
    OAR_TRY(advance(p));
  }
  if (p->string.failed) return oar_out_of_memory();
  const char *problem = oar_string_problem(p->string.data, p->string.size);
  if (problem) return oar_lexer_error(&p->lexer, start, "this string %s", problem);
  *value = oar_arena_string(p->arena, p->string.data);
  return *value ? NULL : oar_out_of_memory();
}

static oar_error *parse_message(parser *p, const open_message *outer,
                                const ProtobufCFieldDescriptor *field, int line,
                                ProtobufCMessage **message) {
  if (!at_symbol(p, "{<")) return expected(p, "\"{\"", field);
  OAR_TRY(create_message(p, field->descriptor, line, message));
  open_message inner = {
      .outer = outer, .message = *message, .name = field->name, .opening = p->lexer.place};
  OAR_TRY(advance(p));
  OAR_TRY(parse_fields(p, &inner));
  return advance(p);
}

// Reads one value and adds it to a field of the open message. `line` is recorded as the start of
// the value, if that is a message.
static oar_error *parse_value(parser *p, const open_message *within,
                              const ProtobufCFieldDescriptor *field, int line) {
  oar_field_value value = {.uint64 = 0};
  if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
    OAR_TRY(parse_message(p, within, field, line, &value.message));
  } else if (field->type == PROTOBUF_C_TYPE_STRING) {
    OAR_TRY(parse_string(p, field, &value.string));
  } else {
    OAR_TRY(parse_scalar(p, field, &value));
    OAR_TRY(advance(p));
  }
  bool added = oar_field_add(p->arena, within->message, field, value);
  return added ? NULL : oar_out_of_memory();
}

static oar_error *parse_list(parser *p, const open_message *within,
                             const ProtobufCFieldDescriptor *field) {
  if (!oar_field_is_repeated(field)) {
    return oar_lexer_error(&p->lexer, p->lexer.place, "\"%s\" takes one value, not a list",
                           field->name);
  }
  OAR_TRY(advance(p));
  for (bool first = true; !at_symbol(p, "]"); first = false) {
    if (!first) {
      if (!at_symbol(p, ",")) return expected(p, "\",\" or \"]\"", field);
      OAR_TRY(advance(p));
    }
    OAR_TRY(parse_value(p, within, field, p->lexer.place.line));
  }
  return advance(p);
}

static oar_phrase opening_phrase(const open_message *open) {
  return oar_phrasef("the \"%c\" of \"%s\" at line %d, column %d", *open->opening.at, open->name,
                     open->opening.line, oar_position_column(open->opening));
}

// If `name` is a field of an enclosing message, a bracket was probably left open. Returns a hint
// that says so, or else an empty phrase.
static oar_phrase left_open_phrase(const open_message *within, const char *name) {
  for (const open_message *open = within; open->outer; open = open->outer) {
    if (protobuf_c_message_descriptor_get_field_by_name(open->outer->message->descriptor, name)) {
      return oar_phrasef("; is %s left open?", opening_phrase(open).text);
    }
  }
  return (oar_phrase){""};
}

static oar_error *unknown_field(const parser *p, const open_message *within) {
  const ProtobufCMessageDescriptor *type = within->message->descriptor;
  oar_suggestion suggestion = {.name = token(p)};
  for (unsigned i = 0; i < type->n_fields; i++) {
    oar_suggestion_consider(&suggestion, type->fields[i].name);
  }
  oar_phrase hint = left_open_phrase(within, token(p));
  if (!*hint.text) hint = oar_suggestion_phrase(&suggestion);
  return oar_lexer_error(&p->lexer, p->lexer.place, "%s has no field %s%s", type->short_name,
                         token_phrase(p).text, hint.text);
}

// Returns the error for a token that stands where a field's name should be, with a hint for common
// mistakes.
static oar_error *not_a_field(const parser *p, const open_message *within) {
  const oar_lexer *lexer = &p->lexer;
  if (within->outer && (lexer->kind == OAR_TOKEN_END || at_symbol(p, "}>]"))) {
    return oar_lexer_error(lexer, lexer->place, "%s is not closed before %s",
                           opening_phrase(within).text, token_phrase(p).text);
  }
  const char *hint = "";
  if (at_symbol(p, "}>")) hint = ", which closes nothing";
  if (at_symbol(p, "{[") && !within->outer) hint = "; a model is protobuf text, not JSON";
  if (at_symbol(p, "/")) hint = "; comments start with #";
  bool follows_comma = lexer->place.at > lexer->place.line_start && lexer->place.at[-1] == ',';
  if (at_integer(p) && follows_comma) {
    hint = "; numbers take a decimal point, and lists go in [ ]";
  }
  return oar_lexer_error(lexer, lexer->place, "expected a field name, found %s%s",
                         token_phrase(p).text, hint);
}

static oar_error *parse_field(parser *p, const open_message *within) {
  if (p->lexer.kind != OAR_TOKEN_NAME) return not_a_field(p, within);
  const ProtobufCMessageDescriptor *type = within->message->descriptor;
  const ProtobufCFieldDescriptor *field =
      protobuf_c_message_descriptor_get_field_by_name(type, token(p));
  if (!field) return unknown_field(p, within);
  oar_text_position start = p->lexer.place;
  if (!oar_field_is_repeated(field) && oar_field_count(within->message, field)) {
    return oar_lexer_error(&p->lexer, start, "\"%s\" is given twice in one %s", field->name,
                           type->short_name);
  }
  OAR_TRY(advance(p));
  if (field->type != PROTOBUF_C_TYPE_MESSAGE && !at_symbol(p, ":")) {
    return oar_lexer_error(&p->lexer, p->lexer.place, "expected \":\" after \"%s\", found %s%s",
                           field->name, token_phrase(p).text,
                           at_symbol(p, "{<") ? left_open_phrase(within, field->name).text : "");
  }
  OAR_TRY(skip_symbol(p, ":"));
  if (at_symbol(p, "[")) {
    OAR_TRY(parse_list(p, within, field));
  } else {
    OAR_TRY(parse_value(p, within, field, start.line));
  }
  return skip_symbol(p, ",;");
}

static bool at_close(const parser *p, const open_message *within) {
  if (!within->outer) return p->lexer.kind == OAR_TOKEN_END;
  return at_symbol(p, *within->opening.at == '{' ? "}" : ">");
}

static oar_error *parse_fields(parser *p, const open_message *within) {
  while (!at_close(p, within)) OAR_TRY(parse_field(p, within));
  return NULL;
}

oar_error *oar_parse_text(const char *data, size_t size, const char *source, oar_arena *arena,
                          oar_hash_table *lines, Oarlock__Program **program) {
  parser p = {.lexer = oar_lexer_start(data, size, source), .arena = arena, .lines = lines};
  open_message top = {0};
  oar_error *error = create_message(&p, &oarlock__program__descriptor, 1, &top.message);
  if (!error) error = advance(&p);
  if (!error) error = parse_fields(&p, &top);
  *program = (Oarlock__Program *)top.message;
  oar_text_free(&p.lexer.text);
  oar_text_free(&p.string);
  return error;
}

// ---- The version, which is found without the schema ---------------------------------------------

// Scans the tokens for a format_version outside all brackets, and leaves the lexer at its value.
static oar_error *find_version(parser *p, int32_t *version) {
  const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field_by_name(
      &oarlock__program__descriptor, "format_version");
  int64_t depth = 0;
  do {
    OAR_TRY(advance(p));
    if (p->lexer.kind == OAR_TOKEN_END) return NULL;
    if (at_symbol(p, "{<")) depth++;
    if (at_symbol(p, "}>")) depth--;
  } while (depth || !at_name(p, field->name));
  OAR_TRY(advance(p));
  OAR_TRY(skip_symbol(p, ":"));
  return parse_int32(p, field, version);
}

oar_error *oar_check_text_version(const char *data, size_t size, const char *source) {
  parser p = {.lexer = oar_lexer_start(data, size, source)};
  int32_t version = 1;
  // A syntax error here is dropped, because the full parse has given a better one.
  oar_error_free(find_version(&p, &version));
  oar_text_free(&p.lexer.text);
  return oar_error_prefix(oar_check_format_version(version), "%s:%d:%d", source, p.lexer.place.line,
                          oar_position_column(p.lexer.place));
}
