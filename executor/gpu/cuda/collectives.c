// Issues all-reduces through NCCL. Integers in host memory go through the host's communicator if it
// can sum them, and otherwise through NCCL too, with a checksum.
#include "executor/gpu/cuda/collectives.h"

#include <string.h>

#include "executor/gpu/cuda/peers.h"
#include "executor/gpu/cuda/transfer.h"

oar_error *oar_cuda_thread_barrier(oar_cuda_gpu *gpu) {
  if (!gpu->peers) return NULL;
  oar_communicator *communicator = gpu->peers->communicator;
  if (communicator->spans_processes) return NULL;
  return communicator->all_reduce(communicator, NULL, 0, OAR_UINT8);
}

oar_error *oar_cuda_all_reduce(oar_cuda_gpu *gpu, oar_cuda_vector vector) {
  static const int nccl_types[] = {[OAR_FLOAT32] = OAR_NCCL_FLOAT32,
                                   [OAR_FLOAT64] = OAR_NCCL_FLOAT64,
                                   [OAR_INT32] = OAR_NCCL_INT32,
                                   [OAR_INT64] = OAR_NCCL_INT64,
                                   [OAR_UINT8] = OAR_NCCL_UINT8};
  const oar_cuda_peers *peers = gpu->peers;
  void *data = oar_cuda_pointer(vector.data);
  size_t count = vector.bytes / oar_dtype_size(vector.dtype);
  int result = peers->nccl->ncclAllReduce(data, data, count, nccl_types[vector.dtype], OAR_NCCL_SUM,
                                          peers->comm, gpu->side_stream);
  return oar_cuda_wait_for_nccl(gpu, result);
}

static oar_error *all_reduce_and_wait(oar_cuda_gpu *gpu, oar_cuda_vector vector) {
  OAR_TRY(oar_cuda_thread_barrier(gpu));
  OAR_TRY(oar_cuda_all_reduce(gpu, vector));
  return oar_cuda_wait_for_stream(gpu, gpu->side_stream);
}

oar_error *oar_cuda_dry_run_all_reduce(oar_cuda_gpu *gpu, oar_cuda_vector vector) {
  oar_cuda_peers *peers = gpu->peers;
  const size_t signature[] = {vector.bytes, vector.dtype};
  if (oar_hash_table_find(&peers->warmed_up, signature, sizeof signature)) return NULL;
  const void *key = oar_arena_copy(&peers->arena, signature, 1, sizeof signature);
  if (!key ||
      !oar_hash_table_insert(&peers->arena, &peers->warmed_up, key, sizeof signature, key)) {
    return oar_out_of_memory();
  }
  return all_reduce_and_wait(gpu, vector);
}

// ---- Integers in host memory --------------------------------------------------------------------

// Evaluates a polynomial in `token`, whose coefficients are `ranks` and the words. `ranks` is how
// many ranks have contributed to the words. The checksum is linear, so the checksum of the sums
// equals the sum of the ranks' own checksums.
static uint64_t checksum(const uint64_t *words, size_t count, uint64_t token, uint64_t ranks) {
  uint64_t sum = ranks * token;
  for (size_t i = 0; i < count; i++) sum = (sum + words[i]) * token;
  return sum;
}

// Sums of integers are exact. So a checksum that is summed along with them shows whether a peer has
// aborted, and no vote is needed.
static oar_error *sum_with_checksum(oar_cuda_gpu *gpu, int64_t *data, size_t count) {
  uint64_t token = oar_vote_token(gpu->vote.round++);
  uint64_t words[OAR_CUDA_HOST_SUM_WORDS];
  memcpy(words, data, count * sizeof *words);
  words[count] = checksum(words, count, token, 1);

  const oar_cuda_vector vector = {.data = gpu->peers->host_sum_buffer,
                                  .bytes = (count + 1) * sizeof *words,
                                  .dtype = OAR_INT64};
  OAR_TRY(oar_cuda_write(gpu, vector.data, words, vector.bytes));
  OAR_TRY(all_reduce_and_wait(gpu, vector));
  OAR_TRY(oar_cuda_read(gpu, vector.data, words, vector.bytes));

  if (words[count] != checksum(words, count, token, gpu->vote.voters)) {
    return oar_cuda_peer_aborted_error();
  }
  memcpy(data, words, count * sizeof *words);
  return NULL;
}

oar_error *oar_cuda_all_reduce_on_host(oar_cuda_gpu *gpu, int64_t *data, size_t count) {
  oar_communicator *communicator = gpu->peers->communicator;
  OAR_TRY(oar_cuda_check_peers(gpu));
  if (communicator->all_reduce) {
    return communicator->all_reduce(communicator, data, (int64_t)count, OAR_INT64);
  }
  const size_t max_piece = OAR_CUDA_HOST_SUM_WORDS - 1;  // One word is for the checksum.
  for (size_t done = 0; done < count; done += max_piece) {
    size_t remaining = count - done;
    OAR_TRY(sum_with_checksum(gpu, data + done, remaining < max_piece ? remaining : max_piece));
  }
  return NULL;
}
