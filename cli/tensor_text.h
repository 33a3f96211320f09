// Prints a tensor as nested lists, with the digits that it takes to read each element back exactly.
#ifndef OARLOCK_CLI_TENSOR_TEXT_H_
#define OARLOCK_CLI_TENSOR_TEXT_H_

#include "cli/cli.h"

size_t cli_element_count(const oar_feed *tensor);
void cli_print_tensor(const oar_feed *tensor);

#endif  // OARLOCK_CLI_TENSOR_TEXT_H_
