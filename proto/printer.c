// Writes protobuf's text format for people: the program, its functions and its training section as
// blocks with a field on each line, and every other message as a paragraph.
#include "proto/printer.h"

#include <inttypes.h>
#include <string.h>

#include "base/utf8.h"
#include "proto/fields.h"

enum { LINE_WIDTH = 100, BLOCK_INDENT = 2, WRAP_INDENT = 4 };

typedef struct {
  oar_text *out;   // NULL while measuring, when nothing wraps.
  oar_text *word;  // Scratch.
  size_t column;
  size_t indent;  // Of the lines that continue this one.
} printer;

// ---- Scalars ------------------------------------------------------------------------------------

static void append_string(oar_text *text, const char *string) {
  static const char specials[] = "\n\r\t\"\\";
  oar_text_append(text, "\"", 1);
  for (const char *end = string + strlen(string); string < end;) {
    uint32_t code = 0;
    size_t length = oar_utf8_decode(string, (size_t)(end - string), &code);
    const char *special = strchr(specials, *string);
    if (special) {
      oar_text_printf(text, "\\%c", "nrt\"\\"[special - specials]);
    } else if (code < ' ' || (code >= 0x7f && code < 0xa0)) {  // A control, or no character.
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

// Valid until the next call.
static const char *spell(printer *p, const ProtobufCFieldDescriptor *field, oar_field_value value) {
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

// A space, or a new line if `width` more columns do not fit on this one.
static void separate(printer *p, size_t width) {
  if (p->out && p->column + 1 + width > LINE_WIDTH) {
    new_line(p, p->indent);
  } else {
    put(p, " ");
  }
}

// Measuring stops here, so that its cost does not grow with what is measured.
static bool measured_enough(const printer *p) { return !p->out && p->column > LINE_WIDTH; }

// ---- Entries: `name: scalar`, `name: [scalars]` or `name { entries }` ---------------------------

typedef struct {
  const ProtobufCMessage *message;
  const ProtobufCFieldDescriptor *field;
  size_t index;  // Of a message among its field's.
} entry;

// Starts from {message}. False past the last.
static bool next_entry(entry *e) {
  const ProtobufCMessageDescriptor *type = e->message->descriptor;
  if (e->field && e->field->type == PROTOBUF_C_TYPE_MESSAGE &&
      ++e->index < oar_field_count(e->message, e->field)) {
    return true;
  }
  e->index = 0;
  e->field = e->field ? e->field + 1 : type->fields;
  for (; e->field < type->fields + type->n_fields; e->field++) {
    if (oar_field_count(e->message, e->field)) return true;
  }
  return false;
}

static void print_entry(printer *p, entry e, size_t tail);

static void print_scalars(printer *p, entry e, size_t tail) {
  size_t count = oar_field_count(e.message, e.field);
  bool is_list =
      count > 1 || (oar_field_is_repeated(e.field) && e.field->type != PROTOBUF_C_TYPE_STRING);
  put(p, is_list ? ": [" : ": ");
  for (size_t i = 0; i < count && !measured_enough(p); i++) {
    const char *word = spell(p, e.field, oar_field_get(e.message, e.field, i));
    bool is_last = i + 1 == count;
    if (i) separate(p, oar_utf8_length(word, strlen(word)) + 1 + (is_last ? tail : 0));
    put(p, word);
    if (is_list) put(p, is_last ? "]" : ",");
  }
}

static void print_paragraph(printer *p, const ProtobufCMessage *message, size_t tail) {
  for (entry e = {message}; !measured_enough(p) && next_entry(&e);) {
    entry following = e;
    size_t entry_tail = next_entry(&following) ? 0 : tail + strlen(" }");
    printer ruler = {.word = p->word};
    if (p->out) print_entry(&ruler, e, 0);
    separate(p, ruler.column + entry_tail);
    p->indent += BLOCK_INDENT;
    print_entry(p, e, entry_tail);
    p->indent -= BLOCK_INDENT;
  }
  put(p, " }");
}

static void print_block(printer *p, const ProtobufCMessage *message) {
  size_t indent = p->indent - WRAP_INDENT;
  p->indent += BLOCK_INDENT;
  for (entry e = {message}; next_entry(&e);) {
    new_line(p, indent + BLOCK_INDENT);
    print_entry(p, e, 0);
  }
  p->indent -= BLOCK_INDENT;
  new_line(p, indent);
  put(p, "}");
}

static bool is_block(const ProtobufCFieldDescriptor *field) {
  return field->descriptor == &oarlock__function__descriptor ||
         field->descriptor == &oarlock__training__descriptor;
}

// `tail` is the width of the closing brackets that will follow on the entry's last line.
static void print_entry(printer *p, entry e, size_t tail) {
  put(p, e.field->name);
  if (e.field->type != PROTOBUF_C_TYPE_MESSAGE) {
    print_scalars(p, e, tail);
    return;
  }
  const ProtobufCMessage *message = oar_field_get(e.message, e.field, e.index).message;
  put(p, " {");
  if (p->out && is_block(e.field)) {
    print_block(p, message);
  } else {
    print_paragraph(p, message, tail);
  }
}

void oar_print_text(const Oarlock__Program *program, oar_text *out) {
  oar_text word = {0};
  printer p = {out, &word, .indent = WRAP_INDENT};
  const ProtobufCFieldDescriptor *previous = NULL;
  for (entry e = {&program->base}; next_entry(&e); previous = e.field) {
    bool is_heading = e.field->type != PROTOBUF_C_TYPE_MESSAGE && !oar_field_is_repeated(e.field);
    if (previous && !is_heading && (e.field != previous || is_block(e.field))) new_line(&p, 0);
    print_entry(&p, e, 0);
    new_line(&p, 0);
  }
  out->failed |= word.failed;
  oar_text_free(&word);
}
