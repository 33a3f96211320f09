// Replaces control characters by "?", so that text from a user's file cannot act on a terminal.
// oarlock.h declares oar_make_printable(), which does this for a single line.
#ifndef OARLOCK_BASE_PRINTABLE_H_
#define OARLOCK_BASE_PRINTABLE_H_

#include <stdbool.h>
#include <stddef.h>

// Rewrites the string in place and returns its new length, which is no greater than the old one.
size_t oar_replace_control_characters(char *text, bool keep_newlines);

#endif  // OARLOCK_BASE_PRINTABLE_H_
