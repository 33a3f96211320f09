// Reports which of NVIDIA's libraries Oarlock's own search finds.
#ifndef OARLOCK_TESTS_GPU_CHECK_LIBRARIES_H_
#define OARLOCK_TESTS_GPU_CHECK_LIBRARIES_H_

// Prints a line of tab-separated fields for each library: its name, version and file, or its name
// and an error. Returns an exit status.
int print_libraries(void);

#endif  // OARLOCK_TESTS_GPU_CHECK_LIBRARIES_H_
