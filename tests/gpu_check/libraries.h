// What the product's own search finds of NVIDIA's libraries.
#ifndef OARLOCK_TESTS_GPU_CHECK_LIBRARIES_H_
#define OARLOCK_TESTS_GPU_CHECK_LIBRARIES_H_

// Prints a line for each, with tabs: its name, version and file, or its name and an error. Returns
// an exit status.
int print_libraries(void);

#endif  // OARLOCK_TESTS_GPU_CHECK_LIBRARIES_H_
