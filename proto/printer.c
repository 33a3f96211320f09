// Pretty-prints protobuf's text format. A function and the training section are *multiline*
// messages, with one field on each line. Every other message is printed *inline*, with its fields
// filling lines up to LINE_WIDTH.
//
// Wrapping is greedy. Before an entry is printed, it is measured by running the same code on a
// printer that has no output, and it starts a new line if it does not fit on the current one.
#include "proto/printer.h"

#include <inttypes.h>
#include <string.h>

#include "base/utf8.h"
#include "proto/fields.h"

enum { LINE_WIDTH = 100, NESTING_INDENT = 2, WRAP_INDENT = 4 };

typedef struct {
  oar_text *out;   // NULL while measuring, in which case no line wraps.
  oar_text *word;  // Scratch space for one formatted value.
  size_t column;
  size_t indent;  // The indentation of a line that continues the current one.
} printer;

// ---- Scalars ------------------------------------------------------------------------------------

// Appends a string as a quoted literal, with escapes.
static void append_string(oar_text *text, const char *string) {
  static const char specials[] = "\n\r\t\"\\";
  oar_text_append(text, "\"", 1);
  for (const char *end = string + strlen(string); string < end;) {
    uint32_t code = 0;
    size_t length = oar_utf8_decode(string, (size_t)(end - string), &code);
    const char *special = strchr(specials, *string);
    if (special) {
      oar_text_printf(text, "\\%c", "nrt\"\\"[special - specials]);
      // A control character or invalid UTF-8.
    } else if (code < ' ' || (code >= 0x7f && code < 0xa0)) {
      oar_text_printf(text, "\\%03o", (unsigned char)*string);
      length = 1;
    } else {
      oar_text_append(text, string, length);
    }
    string += length;
  }
  oar_text_append(text, "\"", 1);
}

static oar_phrase scalar_phrase(const ProtobufCFieldDescriptor *field, oar_field_value value) {
  if (field->type == PROTOBUF_C_TYPE_ENUM) {
    const ProtobufCEnumValue *named =
        protobuf_c_enum_descriptor_get_value(field->descriptor, value.int32);
    if (named) return oar_phrasef("%s", named->name);
  }
  switch (field->type) {
    case PROTOBUF_C_TYPE_UINT32: return oar_phrasef("%" PRIu32, value.uint32);
    case PROTOBUF_C_TYPE_INT64: return oar_phrasef("%" PRId64, value.int64);
    case PROTOBUF_C_TYPE_UINT64: return oar_phrasef("%" PRIu64, value.uint64);
    case PROTOBUF_C_TYPE_DOUBLE: return oar_number(value.number);
    case PROTOBUF_C_TYPE_BOOL: return oar_phrasef("%s", value.flag ? "true" : "false");
    default: return oar_phrasef("%" PRId32, value.int32);
  }
}

// Formats a scalar or a string. The result is valid until the next call.
static const char *format_value(printer *p, const ProtobufCFieldDescriptor *field,
                                oar_field_value value) {
  p->word->size = 0;
  if (field->type == PROTOBUF_C_TYPE_STRING) {
    append_string(p->word, value.string);
  } else {
    oar_phrase phrase = scalar_phrase(field, value);
    oar_text_append(p->word, phrase.text, strlen(phrase.text));
  }
  return p->word->failed ? "" : p->word->data;
}

// ---- Lines --------------------------------------------------------------------------------------

static void put(printer *p, const char *text) {
  if (p->out) oar_text_append(p->out, text, strlen(text));
  p->column += oar_utf8_length(text, strlen(text));
}

static void new_line(printer *p, size_t indent) {
  oar_text_printf(p->out, "\n%*s", (int)indent, "");
  p->column = indent;
}

// Prints a space, or starts a new line if `width` more columns would not fit on this one.
static void separate(printer *p, size_t width) {
  if (p->out && p->column + 1 + width > LINE_WIDTH) {
    new_line(p, p->indent);
  } else {
    put(p, " ");
  }
}

// Returns true once a measurement exceeds a whole line. Measuring stops there, so that its cost
// does not grow with the size of a message.
static bool measured_enough(const printer *p) { return !p->out && p->column > LINE_WIDTH; }

// ---- Entries: `name: scalar`, `name: [scalars]` or `name { entries }` ---------------------------

typedef struct {
  const ProtobufCMessage *message;
  const ProtobufCFieldDescriptor *field;
  size_t index;  // For a repeated message field, which of its messages this is.
} field_entry;

// Advances to the message's next entry, and returns false past the last. To start, pass an entry in
// which only `message` is set.
static bool next_entry(field_entry *e) {
  const ProtobufCMessageDescriptor *type = e->message->descriptor;
  if (e->field && e->field->type == PROTOBUF_C_TYPE_MESSAGE) {
    e->index++;
    if (e->index < oar_field_count(e->message, e->field)) return true;
  }
  e->index = 0;
  e->field = e->field ? e->field + 1 : type->fields;
  for (; e->field < type->fields + type->n_fields; e->field++) {
    if (oar_field_count(e->message, e->field)) return true;
  }
  return false;
}

static void print_entry(printer *p, field_entry e, size_t tail);

// Prints the values of a field. A repeated field is printed as a list, except for a single string.
static void print_scalars(printer *p, field_entry e, size_t tail) {
  size_t count = oar_field_count(e.message, e.field);
  bool is_list =
      count > 1 || (oar_field_is_repeated(e.field) && e.field->type != PROTOBUF_C_TYPE_STRING);
  put(p, is_list ? ": [" : ": ");
  for (size_t i = 0; i < count && !measured_enough(p); i++) {
    const char *word = format_value(p, e.field, oar_field_get(e.message, e.field, i));
    bool is_last = i + 1 == count;
    size_t width = oar_utf8_length(word, strlen(word)) + strlen(",");
    if (is_last) width += tail;
    if (i > 0) separate(p, width);
    put(p, word);
    if (is_list) put(p, is_last ? "]" : ",");
  }
}

static void print_inline(printer *p, const ProtobufCMessage *message, size_t tail) {
  for (field_entry e = {.message = message}; !measured_enough(p) && next_entry(&e);) {
    field_entry following = e;
    size_t entry_tail = next_entry(&following) ? 0 : tail + strlen(" }");
    printer measurer = {.word = p->word};
    if (p->out) print_entry(&measurer, e, 0);
    separate(p, measurer.column + entry_tail);
    p->indent += NESTING_INDENT;
    print_entry(p, e, entry_tail);
    p->indent -= NESTING_INDENT;
  }
  put(p, " }");
}

static void print_multiline(printer *p, const ProtobufCMessage *message) {
  size_t indent = p->indent - WRAP_INDENT;
  p->indent += NESTING_INDENT;
  for (field_entry e = {.message = message}; next_entry(&e);) {
    new_line(p, indent + NESTING_INDENT);
    print_entry(p, e, 0);
  }
  p->indent -= NESTING_INDENT;
  new_line(p, indent);
  put(p, "}");
}

static bool is_multiline(const ProtobufCFieldDescriptor *field) {
  return field->descriptor == &oarlock__function__descriptor ||
         field->descriptor == &oarlock__training__descriptor;
}

// Prints one entry. `tail` is the width of the closing brackets that will follow on its last line,
// for which room must be left.
static void print_entry(printer *p, field_entry e, size_t tail) {
  put(p, e.field->name);
  if (e.field->type != PROTOBUF_C_TYPE_MESSAGE) {
    print_scalars(p, e, tail);
    return;
  }
  const ProtobufCMessage *message = oar_field_get(e.message, e.field, e.index).message;
  put(p, " {");
  if (p->out && is_multiline(e.field)) {
    print_multiline(p, message);
  } else {
    print_inline(p, message, tail);
  }
}

void oar_print_text(const Oarlock__Program *program, oar_text *out) {
  oar_text word = {0};
  printer p = {.out = out, .word = &word, .indent = WRAP_INDENT};
  const ProtobufCFieldDescriptor *previous = NULL;
  for (field_entry e = {.message = &program->base}; next_entry(&e); previous = e.field) {
    // A blank line sets off each field's entries and each function, but not `name` and its like.
    bool is_heading = e.field->type != PROTOBUF_C_TYPE_MESSAGE && !oar_field_is_repeated(e.field);
    bool starts_group = e.field != previous || is_multiline(e.field);
    if (previous && starts_group && !is_heading) new_line(&p, 0);
    print_entry(&p, e, 0);
    new_line(&p, 0);
  }
  if (word.failed) out->failed = true;
  oar_text_free(&word);
}
