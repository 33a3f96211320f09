// Pieces of the message that an op gives when its run-time check fails a step.
#ifndef OARLOCK_OPS_PRIMITIVE_FAULT_PHRASES_H_
#define OARLOCK_OPS_PRIMITIVE_FAULT_PHRASES_H_

#include "framework/ir/op_def.h"

// Formats the faulty element. Devices report it as a double, so an integer from 2^53 up reads
// "about N".
oar_phrase oar_fault_value_phrase(const oar_fault *fault);

// Returns a phrase such as " in row 5", or an empty one for a scalar.
oar_phrase oar_fault_row_phrase(const oar_fault *fault);

#endif  // OARLOCK_OPS_PRIMITIVE_FAULT_PHRASES_H_
