// Errors. An error is a code and a one-line message, and NULL means success. A function that gets
// an error owns it, and either frees it or returns it, often with a prefix that says where it
// arose.
#ifndef OARLOCK_BASE_ERROR_H_
#define OARLOCK_BASE_ERROR_H_

#include <stdarg.h>

#include "base/c_locale.h"
#include "oarlock.h"

#define OAR_NEVER_NULL __attribute__((returns_nonnull))

// If `call` gives an error, returns that error from the calling function.
#define OAR_TRY(call)              \
  do {                             \
    oar_error *failure_ = (call);  \
    if (failure_) return failure_; \
  } while (0)

// Creates an error with a formatted message. If memory runs out, returns oar_out_of_memory().
OAR_NEVER_NULL OAR_PRINTF(2) oar_error *oar_errorf(oar_error_code code, const char *format, ...);
OAR_NEVER_NULL oar_error *oar_verrorf(oar_error_code code, const char *format, va_list arguments);

// Returns the error for a lack of memory, without allocating. Freeing it does nothing.
OAR_NEVER_NULL oar_error *oar_out_of_memory(void);

// Creates the error "PATH: cannot ACTION: REASON", where the reason comes from errno.
OAR_NEVER_NULL oar_error *oar_system_error(const char *path, const char *action);

// Frees `error` and returns one that reads "CONTEXT: MESSAGE", where `format` gives the context.
// NULL and the error for a lack of memory are returned unchanged.
OAR_PRINTF(2) oar_error *oar_error_prefix(oar_error *error, const char *format, ...);

// The static analyzer of Clang 14 ignores OAR_NEVER_NULL, and would follow paths on which a new
// error is NULL. These wrappers rule such paths out. error.c, which defines the functions, opts
// out.
#if defined(__clang_analyzer__) && !defined(OAR_DEFINES_ERRORS)
static inline oar_error *oar_never_null(oar_error *error) {
  if (!error) __builtin_unreachable();
  return error;
}
#define oar_errorf(...) oar_never_null(oar_errorf(__VA_ARGS__))
#define oar_out_of_memory() oar_never_null(oar_out_of_memory())
#define oar_system_error(...) oar_never_null(oar_system_error(__VA_ARGS__))
#endif

#endif  // OARLOCK_BASE_ERROR_H_
