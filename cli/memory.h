// Memory for one run of the command. It lasts until cli_free_all(), so the commands need not free
// what they allocate. Running out of memory prints a message and ends the process.
#ifndef OARLOCK_CLI_MEMORY_H_
#define OARLOCK_CLI_MEMORY_H_

#include <stdarg.h>
#include <stddef.h>

#define CLI_COUNT(array) (sizeof(array) / sizeof *(array))
#define CLI_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

// Returns memory that is zeroed, and aligned to a cache line.
void *cli_allocate(size_t count, size_t size);

// These return a new string, formatted as by printf().
CLI_PRINTF(1) char *cli_format(const char *format, ...);
char *cli_vformat(const char *format, va_list arguments);

void cli_free_all(void);

_Noreturn void cli_out_of_memory(void);

#endif  // OARLOCK_CLI_MEMORY_H_
