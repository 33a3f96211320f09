// Builds a data set's fingerprint. Checkpoints store these strings, so their wording is fixed.
#include "trainer/input/fingerprint.h"

#include "base/text.h"

json_t *oar_dataset_fingerprint(const oar_dataset *dataset) {
  json_t *fingerprint = json_object();
  OAR_EACH (input, dataset->inputs) {
    oar_type type = input->data.type;
    type.shape[0] = dataset->rows;
    json_t *value = json_sprintf("%s %s with checksum %08x", oar_dtype_name(type.dtype),
                                 oar_shape_phrase(type.shape, type.rank).text,
                                 oar_dataset_input_checksum(dataset, input));
    oar_phrase key = oar_phrasef("input \"%s\"", input->name);
    if (json_object_set_new(fingerprint, key.text, value) != 0) {
      json_decref(fingerprint);
      return NULL;
    }
  }
  return fingerprint;
}
