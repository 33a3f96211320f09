// Keeps users' text from acting on a terminal. oarlock.h has oar_make_printable(), for one line.
#ifndef OARLOCK_BASE_PRINTABLE_H_
#define OARLOCK_BASE_PRINTABLE_H_

#include "base/text.h"

// oar_make_printable() on what has been written since `text` had the size `start`.
void oar_text_make_printable(oar_text *text, size_t start);

// oar_text_finish() for a listing that a person reads. Each of its lines is made printable.
oar_error *oar_text_finish_printable(oar_text *text, char **result);

#endif  // OARLOCK_BASE_PRINTABLE_H_
