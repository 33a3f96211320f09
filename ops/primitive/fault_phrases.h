// Pieces of the message that an op gives when its run-time check fails a step.
#ifndef OARLOCK_OPS_PRIMITIVE_FAULT_PHRASES_H_
#define OARLOCK_OPS_PRIMITIVE_FAULT_PHRASES_H_

#include "framework/ir/op_def.h"

// The faulty element. Devices report it as a double, so a huge integer is "about" that number.
oar_phrase oar_fault_value_phrase(const oar_fault *fault);

// " in row 5", or nothing for a scalar.
oar_phrase oar_fault_row_phrase(const oar_fault *fault);

#endif  // OARLOCK_OPS_PRIMITIVE_FAULT_PHRASES_H_
