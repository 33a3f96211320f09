// CRC-32 digests of what all processes of a run must have in common. They catch mistakes, such as a
// rank that was started with another model. They are no defence against forgery.
#ifndef OARLOCK_EXECUTOR_DIGEST_H_
#define OARLOCK_EXECUTOR_DIGEST_H_

#include "passes/graph/call.h"

// Extends a digest with some bytes. Start with any number.
uint32_t oar_digest_bytes(uint32_t digest, const void *bytes, size_t size);

// The digest of every op of a complete graph, with each state's initializer or initial value.
uint32_t oar_program_digest(const oar_program *program, const oar_graph *complete);

// The digest of a call's mode, fetches and updates, and of its feeds' names and shapes. The order
// of the feeds does not matter, and their shapes need not have been checked.
uint32_t oar_call_digest(const oar_call *call);

// The digest of about 1 KiB of each feed's data, taken from evenly spaced places. Reading whole
// feeds would slow a small step down, and a sample is enough to catch ranks that feed different
// batches. The order of the feeds does not matter.
uint32_t oar_feed_data_digest(const oar_call *call);

#endif  // OARLOCK_EXECUTOR_DIGEST_H_
