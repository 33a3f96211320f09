// A character-level tokenizer. The vocabulary is a UTF-8 string that lists each character once, in
// order of code point, and a character's token is its index there. Any line ending counts as "\n".
#ifndef OARLOCK_DATA_FORMATS_VOCABULARY_H_
#define OARLOCK_DATA_FORMATS_VOCABULARY_H_

#include "base/arena.h"
#include "base/text.h"
#include "data/formats/span.h"
#include "framework/ir/tensor.h"

// Adds the characters of `text`, which must be valid UTF-8, to `vocabulary`.
oar_error *oar_vocabulary_extend(oar_text *vocabulary, oar_span text);

// Tokenizes `text` into a vector in `arena`: uint8 if the vocabulary is small enough, and otherwise
// int32. Fails at a character that the vocabulary lacks.
oar_error *oar_vocabulary_encode(oar_arena *arena, const char *vocabulary, oar_span text,
                                 oar_tensor *tokens);

#endif  // OARLOCK_DATA_FORMATS_VOCABULARY_H_
