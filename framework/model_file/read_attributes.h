// Reads the attributes of ops and of function calls. Inside a function, an attribute may be a `ref`
// to one of the function's own attributes, which the call sets or which has a default.
#ifndef OARLOCK_FRAMEWORK_MODEL_FILE_READ_ATTRIBUTES_H_
#define OARLOCK_FRAMEWORK_MODEL_FILE_READ_ATTRIBUTES_H_

#include "framework/model_file/frame.h"

// Converts an attribute of an op in `frame`, following its `ref`s. The result borrows from the
// document and from scratch memory. On failure, it is empty.
oar_attribute oar_read_attribute(oar_model_reader *reader, const oar_frame *frame,
                                 const Oarlock__Attribute *message);

// Fails if a call sets an attribute twice, or sets one that the function does not declare.
void oar_check_call_attributes(oar_model_reader *reader, const Oarlock__Op *call,
                               const Oarlock__Function *function);

// Fails if the function declares an attribute with no default, and `op` does not set it.
void oar_require_function_attributes(oar_model_reader *reader, const Oarlock__Op *op,
                                     const Oarlock__Function *function);

#endif  // OARLOCK_FRAMEWORK_MODEL_FILE_READ_ATTRIBUTES_H_
