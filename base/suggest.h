// "Did you mean" hints for the library's error messages. base/spelling.h finds the name to suggest.
#ifndef OARLOCK_BASE_SUGGEST_H_
#define OARLOCK_BASE_SUGGEST_H_

#include "base/spelling.h"
#include "base/text.h"

// Returns `; did you mean "NEAREST"?`, or an empty phrase if no candidate was near enough.
oar_phrase oar_suggestion_phrase(const oar_suggestion *suggestion);

#endif  // OARLOCK_BASE_SUGGEST_H_
