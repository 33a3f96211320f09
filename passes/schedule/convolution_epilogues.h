// Gives convolutions epilogues, once all other fusion is done. A convolution takes over a whole
// body that reads its result, or nothing. Unlike a matmul, it therefore never holds half an
// expression.
//
// The body must reduce nothing. A task's pixels are not whole slabs, and making them so, with tasks
// of whole images, costs about what it saves.
#ifndef OARLOCK_PASSES_SCHEDULE_CONVOLUTION_EPILOGUES_H_
#define OARLOCK_PASSES_SCHEDULE_CONVOLUTION_EPILOGUES_H_

#include "passes/schedule/cycle_check.h"

// Each convolution that gets an epilogue becomes the OAR_NODE_MATMUL of its group.
void oar_fuse_convolution_epilogues(oar_dataflow *flow, oar_cycle_check *cycle_check);

#endif  // OARLOCK_PASSES_SCHEDULE_CONVOLUTION_EPILOGUES_H_
