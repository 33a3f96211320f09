// Computes digests of programs, calls and feeds. Where the order of some items must not matter,
// their digests are added rather than chained.
#include "executor/digest.h"

#include <string.h>
#include <zlib.h>

#include "framework/ir/attribute.h"
#include "framework/ir/initializer.h"

uint32_t oar_digest_bytes(uint32_t digest, const void *bytes, size_t size) {
  // zlib restarts the digest if `bytes` is NULL, which it may be when `size` is 0.
  return size ? (uint32_t)crc32_z(digest, bytes, size) : digest;
}

static uint32_t digest_text(uint32_t digest, const char *text) {
  return text ? oar_digest_bytes(digest, text, strlen(text) + 1) : digest;
}

// ---- Programs -----------------------------------------------------------------------------------

static uint32_t digest_attributes(uint32_t digest, const oar_op *op) {
  oar_text encoded = {0};
  for (size_t i = 0; i < oar_attribute_count(op->def); i++) {
    if (op->attributes[i].name) oar_attribute_encode(&op->attributes[i], &encoded);
  }
  digest = oar_digest_bytes(digest, encoded.data, encoded.size);
  oar_text_free(&encoded);
  return digest;
}

static uint32_t digest_initial_value(uint32_t digest, const oar_program *program,
                                     const oar_state *state) {
  if (state->data) return oar_digest_bytes(digest, state->data, oar_byte_count(&state->type));
  const oar_initializer *rule = oar_initializer_for(program, state);
  const double settings[] = {rule->type, rule->value, rule->low, rule->high, rule->mean, rule->std};
  return oar_digest_bytes(digest, settings, sizeof settings);
}

static uint32_t digest_op(uint32_t digest, const oar_program *program, const oar_op *op) {
  digest = digest_text(digest, op->def->type);
  digest = digest_text(digest, op->name);
  digest = oar_digest_bytes(digest, &op->random_stream, sizeof op->random_stream);
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_value *input = op->inputs[i];
    if (input) digest = oar_digest_bytes(digest, &input->id, sizeof input->id);
  }
  for (size_t i = 0; i < op->output_count; i++) {
    digest = digest_text(digest, oar_dtype_name(op->outputs[i]->type.dtype));
    digest = digest_text(digest, oar_value_shape_phrase(op->outputs[i]).text);
  }
  digest = digest_attributes(digest, op);
  return op->state ? digest_initial_value(digest, program, op->state) : digest;
}

uint32_t oar_program_digest(const oar_program *program, const oar_graph *complete) {
  uint32_t digest = 0;
  OAR_EACH (op, complete->ops) digest = digest_op(digest, program, *op);
  return digest;
}

// ---- Calls --------------------------------------------------------------------------------------

uint32_t oar_call_digest(const oar_call *call) {
  const bool flags[] = {call->training, call->all_updates};
  uint32_t digest = oar_digest_bytes(0, flags, sizeof flags);
  for (size_t i = 0; i < call->fetch_count; i++) {
    digest = digest_text(digest, call->fetches[i].name);
  }
  for (size_t i = 0; i < call->update_count; i++) digest = digest_text(digest, call->updates[i]);
  for (size_t i = 0; i < call->feed_count; i++) {
    const oar_feed *feed = &call->feeds[i];
    bool has_shape = feed->shape && feed->rank >= 0 && feed->rank <= OAR_MAX_RANK;
    size_t shape_bytes = has_shape ? (size_t)feed->rank * sizeof *feed->shape : 0;
    digest += oar_digest_bytes(digest_text(0, feed->name), feed->shape, shape_bytes);
  }
  return digest;
}

static uint32_t digest_sample(const oar_feed *feed) {
  enum { PIECES = 16, PIECE_BYTES = 64 };
  const char *data = feed->data;
  int64_t bytes = oar_product(feed->shape, feed->rank) * (int64_t)oar_dtype_size(feed->dtype);
  int64_t spacing = oar_max(PIECE_BYTES, (bytes - PIECE_BYTES) / (PIECES - 1));
  uint32_t digest = digest_text(0, feed->name);
  for (int64_t offset = 0; offset < bytes; offset += spacing) {
    int64_t length = oar_min(PIECE_BYTES, bytes - offset);
    digest = oar_digest_bytes(digest, data + offset, (size_t)length);
  }
  return digest;
}

uint32_t oar_feed_data_digest(const oar_call *call) {
  uint32_t digest = 0;
  for (size_t i = 0; i < call->feed_count; i++) digest += digest_sample(&call->feeds[i]);
  return digest;
}
