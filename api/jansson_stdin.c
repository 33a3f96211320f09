// Debian's static jansson refers to `stdin` in a way that cannot be linked into a shared library,
// from a function that we never call. liboarlock.so is linked with --wrap=stdin, which leads here.
#include <stdio.h>

FILE *const oar_jansson_stdin __asm__("__wrap_stdin") = NULL;
