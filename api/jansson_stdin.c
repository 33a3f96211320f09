// A stand-in for `stdin` that lets the shared library link. Debian's static Jansson refers to
// `stdin`, in a function that Oarlock never calls, with a relocation that a shared library cannot
// hold. liboarlock.so is linked with --wrap=stdin, which redirects that reference to this symbol.
#include <stdio.h>

FILE *const oar_jansson_stdin __asm__("__wrap_stdin") = NULL;
