// Errors: a code and one line of text, which gathers context on its way up.
#ifndef OARLOCK_BASE_ERROR_H_
#define OARLOCK_BASE_ERROR_H_

#include <stdarg.h>

#include "oarlock.h"

#define OAR_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))
#define OAR_NEVER_NULL __attribute__((returns_nonnull))

// Returns from the calling function if `call` gives an error.
#define OAR_TRY(call)              \
  do {                             \
    oar_error *failure_ = (call);  \
    if (failure_) return failure_; \
  } while (0)

OAR_NEVER_NULL OAR_PRINTF(2) oar_error *oar_errorf(oar_error_code code, const char *format, ...);
OAR_NEVER_NULL oar_error *oar_verrorf(oar_error_code code, const char *format, va_list arguments);

// Needs no memory itself.
OAR_NEVER_NULL oar_error *oar_out_of_memory(void);

// "PATH: cannot ACTION: " and what errno says.
OAR_NEVER_NULL oar_error *oar_system_error(const char *path, const char *action);

// Takes `error` and returns one that reads "CONTEXT: message". NULL stays NULL.
OAR_PRINTF(2) oar_error *oar_error_within(oar_error *error, const char *format, ...);

// Refuses a caller's struct, which starts with its size, unless that is the library's `size`.
oar_error *oar_check_struct_size(const void *given, size_t size, const char *type_name);

// Replaces `defaults` by the caller's struct of the same type and size, unless `given` is NULL.
oar_error *oar_read_options(void *defaults, const void *given, const char *type_name);

// The analyzer of Clang 14 ignores OAR_NEVER_NULL, and would take a failure for success.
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
