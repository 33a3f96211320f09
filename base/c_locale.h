// printf and strtod in the "C" locale. The host program may have set a locale that writes 0,25,
// but Oarlock's files and messages always have a decimal point. No function here changes the
// locale of another thread.
#ifndef OARLOCK_BASE_C_LOCALE_H_
#define OARLOCK_BASE_C_LOCALE_H_

#include <stdarg.h>
#include <stddef.h>

// Has the compiler check the calls of a function whose argument `index` is a printf format.
#define OAR_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

// Works as vsnprintf() does.
int oar_vsnprintf(char *buffer, size_t capacity, const char *format, va_list arguments);

// Returns the formatted string, which the caller frees with free(), or NULL if memory ran out.
char *oar_vasprintf(const char *format, va_list arguments);

// Works as strtod() does.
double oar_parse_number(const char *text, char **end);

#endif  // OARLOCK_BASE_C_LOCALE_H_
