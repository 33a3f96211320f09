// Text as a sequence of numbers: each character's place in a sorted vocabulary. Every line end
// counts as one "\n".
#ifndef OARLOCK_DATA_FORMATS_VOCABULARY_H_
#define OARLOCK_DATA_FORMATS_VOCABULARY_H_

#include "base/arena.h"
#include "data/formats/file_buffer.h"
#include "framework/ir/tensor.h"

// Adds the characters of `text` to those of `vocabulary`, in order of code point.
oar_error *oar_vocabulary_extend(oar_text *vocabulary, oar_span text);

oar_error *oar_vocabulary_encode(oar_arena *arena, const char *vocabulary, oar_span text,
                                 oar_tensor *tokens);

#endif  // OARLOCK_DATA_FORMATS_VOCABULARY_H_
