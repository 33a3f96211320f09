#include "trainer/metrics/tensorboard.h"

#include <time.h>

// Field numbers, from TensorBoard's event.proto and summary.proto.
enum { EVENT_WALL_TIME = 1, EVENT_STEP = 2, EVENT_FILE_VERSION = 3, EVENT_SUMMARY = 5 };
enum { EVENT_SESSION_LOG = 7, SESSION_LOG_STATUS = 1, STATUS_START = 1 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_SIMPLE_VALUE = 2 };

// ---- Protobuf's wire format ---------------------------------------------------------------------

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };

static void put_varint(oar_text *out, uint64_t number) {
  for (; number >= 0x80; number >>= 7) oar_text_append(out, &(uint8_t){number | 0x80}, 1);
  oar_text_append(out, &(uint8_t){number}, 1);
}

static void put_integer(oar_text *out, int field, int64_t number) {
  put_varint(out, field << 3 | VARINT);
  put_varint(out, (uint64_t)number);
}

static void put_fixed(oar_text *out, int field, const void *number, size_t size) {
  put_varint(out, field << 3 | (size == sizeof(double) ? FIXED64 : FIXED32));
  oar_text_append(out, number, size);
}

// Takes a string or a message.
static void put_nested(oar_text *out, int field, oar_text *nested) {
  put_varint(out, field << 3 | DELIMITED);
  put_varint(out, nested->size);
  oar_text_append(out, nested->data, nested->size);
  out->failed |= nested->failed;
  oar_text_free(nested);
}

// ---- Records ------------------------------------------------------------------------------------

// The bytes, and then their CRC-32C, masked.
static void put_checked(oar_text *out, const void *bytes, size_t size) {
  uint32_t crc = ~0U;
  for (size_t i = 0; i < size; i++) {
    crc ^= ((const uint8_t *)bytes)[i];
    for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
  }
  uint32_t masked = (~crc >> 15 | ~crc << 17) + 0xa282ead8;
  oar_text_append(out, bytes, size);
  oar_text_append(out, &masked, sizeof masked);
}

// Takes `contents`.
static void put_event(oar_text *out, int64_t step, int field, oar_text *contents) {
  struct timespec time;
  clock_gettime(CLOCK_REALTIME, &time);
  double seconds = (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
  oar_text event = {0};
  put_fixed(&event, EVENT_WALL_TIME, &seconds, sizeof seconds);
  put_integer(&event, EVENT_STEP, step);
  put_nested(&event, field, contents);
  put_checked(out, &(uint64_t){event.size}, sizeof(uint64_t));
  put_checked(out, event.data, event.size);
  out->failed |= event.failed;
  oar_text_free(&event);
}

void oar_events_begin(oar_text *out, int64_t step) {
  oar_text version = {0}, session = {0};
  oar_text_printf(&version, "brain.Event:2");
  put_event(out, 0, EVENT_FILE_VERSION, &version);
  put_integer(&session, SESSION_LOG_STATUS, STATUS_START);
  put_event(out, step, EVENT_SESSION_LOG, &session);
}

void oar_events_add(oar_text *out, const oar_report *report) {
  oar_text summary = {0};
  for (size_t i = 0; i < report->count; i++) {
    oar_text tag = {0}, value = {0};
    oar_text_printf(&tag, "%s/%s", report->names[i], report->split);
    put_nested(&value, VALUE_TAG, &tag);
    put_fixed(&value, VALUE_SIMPLE_VALUE, &(float){(float)report->values[i]}, sizeof(float));
    put_nested(&summary, SUMMARY_VALUE, &value);
  }
  put_event(out, report->step, EVENT_SUMMARY, &summary);
}
