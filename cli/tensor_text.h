// Prints tensors for `oarlock run`.
#ifndef OARLOCK_CLI_TENSOR_TEXT_H_
#define OARLOCK_CLI_TENSOR_TEXT_H_

#include "oarlock.h"

size_t cli_element_count(const oar_feed *tensor);

// Prints a tensor's name, type and shape to standard output, and then its elements as nested lists.
// Each element has enough digits to be read back exactly.
void cli_print_tensor(const oar_feed *tensor);

#endif  // OARLOCK_CLI_TENSOR_TEXT_H_
