// An event file is a series of TFRecords, each of which holds a tensorflow.Event message. Only a
// few fields are needed, so they are encoded by hand, with no generated code. Fixed-size numbers
// are copied as they are, which assumes a little-endian host.
#include "trainer/metrics/tensorboard.h"

#include <time.h>

// Field numbers, from TensorBoard's event.proto and summary.proto.
enum {
  EVENT_WALL_TIME = 1,
  EVENT_STEP = 2,
  EVENT_FILE_VERSION = 3,
  EVENT_SUMMARY = 5,
  EVENT_SESSION_LOG = 7,
};
enum { SESSION_LOG_STATUS = 1 };
enum { SUMMARY_VALUE = 1 };
enum { VALUE_TAG = 1, VALUE_SIMPLE_VALUE = 2 };

enum { STATUS_START = 1 };  // SessionLog.SessionStatus.START

// ---- Protobuf's wire format ---------------------------------------------------------------------

typedef enum { VARINT = 0, FIXED64 = 1, LENGTH_DELIMITED = 2, FIXED32 = 5 } wire_type;

static void put_byte(oar_text *out, uint8_t byte) { oar_text_append(out, &byte, 1); }

// A varint has seven bits in each byte, lowest first. The top bit says that more bytes follow.
static void put_varint(oar_text *out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) put_byte(out, (uint8_t)(number | 0x80));
  put_byte(out, (uint8_t)number);
}

static void put_tag(oar_text *out, int field, wire_type type) {
  put_varint(out, field << 3 | type);
}

static void put_integer(oar_text *out, int field, int64_t number) {
  put_tag(out, field, VARINT);
  put_varint(out, (uint64_t)number);
}

static void put_float(oar_text *out, int field, float number) {
  put_tag(out, field, FIXED32);
  oar_text_append(out, &number, sizeof number);
}

static void put_double(oar_text *out, int field, double number) {
  put_tag(out, field, FIXED64);
  oar_text_append(out, &number, sizeof number);
}

// Appends a string or an encoded message as a field, and frees `nested`.
static void put_nested(oar_text *out, int field, oar_text *nested) {
  put_tag(out, field, LENGTH_DELIMITED);
  put_varint(out, nested->size);
  oar_text_append(out, nested->data, nested->size);
  if (nested->failed) out->failed = true;
  oar_text_free(nested);
}

// ---- TFRecords ----------------------------------------------------------------------------------

// CRC-32C, a bit at a time. zlib's CRC-32 has another polynomial.
static uint32_t crc32c(const uint8_t *bytes, size_t size) {
  const uint32_t polynomial = 0x82f63b78;
  uint32_t crc = ~0U;
  for (size_t i = 0; i < size; i++) {
    crc ^= bytes[i];
    for (int bit = 0; bit < 8; bit++) crc = (crc >> 1) ^ ((crc & 1) ? polynomial : 0);
  }
  return ~crc;
}

// Appends bytes and then their CRC, which the format masks with a rotation and a constant.
static void put_with_crc(oar_text *out, const void *bytes, size_t size) {
  const uint32_t mask_delta = 0xa282ead8;
  uint32_t crc = crc32c(bytes, size);
  uint32_t masked = (crc >> 15 | crc << 17) + mask_delta;
  oar_text_append(out, bytes, size);
  oar_text_append(out, &masked, sizeof masked);
}

// Appends a record with an event that has `contents` as its `field`, and frees `contents`.
static void put_event(oar_text *out, int64_t step, int field, oar_text *contents) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  oar_text event = {0};
  put_double(&event, EVENT_WALL_TIME, (double)now.tv_sec + 1e-9 * (double)now.tv_nsec);
  put_integer(&event, EVENT_STEP, step);
  put_nested(&event, field, contents);
  uint64_t length = event.size;
  put_with_crc(out, &length, sizeof length);
  put_with_crc(out, event.data, event.size);
  if (event.failed) out->failed = true;
  oar_text_free(&event);
}

void oar_events_begin(oar_text *out, int64_t step) {
  oar_text version = {0};
  oar_text_printf(&version, "brain.Event:2");
  put_event(out, 0, EVENT_FILE_VERSION, &version);
  oar_text session_log = {0};
  put_integer(&session_log, SESSION_LOG_STATUS, STATUS_START);
  put_event(out, step, EVENT_SESSION_LOG, &session_log);
}

void oar_events_add(oar_text *out, const oar_report *report) {
  oar_text summary = {0};
  for (size_t i = 0; i < report->count; i++) {
    oar_text tag = {0}, value = {0};
    oar_text_printf(&tag, "%s/%s", report->names[i], report->split);
    put_nested(&value, VALUE_TAG, &tag);
    put_float(&value, VALUE_SIMPLE_VALUE, (float)report->values[i]);
    put_nested(&summary, SUMMARY_VALUE, &value);
  }
  put_event(out, report->step, EVENT_SUMMARY, &summary);
}
