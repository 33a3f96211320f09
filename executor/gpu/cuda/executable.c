#include "executor/gpu/cuda/executable.h"

#include <stdlib.h>
#include <string.h>

#include "executor/gpu/cuda/compiler.h"
#include "executor/gpu/cuda/launch.h"
#include "executor/gpu/cuda/peers.h"

// ---- The mailbox --------------------------------------------------------------------------------

static oar_status_block *host_ledger(const oar_gpu_executable *r) {
  return (oar_status_block *)(r->gpu->host_mailbox + r->ledger_offset);
}

static size_t sum_bytes(const oar_gpu_executable *r) {
  return r->script.adds_up ? r->script.plan->schedule.results.count * sizeof(double) : 0;
}

static size_t take_mail(oar_gpu_executable *r, size_t bytes) {
  size_t offset = r->mail_end;
  r->mail_end += (size_t)oar_round_up((int64_t)bytes, OAR_BUFFER_ALIGNMENT);
  return offset;
}

static void lay_out_mailbox(oar_gpu_executable *r) {
  OAR_EACH (buffer, r->script.buffers) {
    if ((*buffer)->role != OAR_BUFFER_FEED) continue;
    r->places[(*buffer)->id] = (oar_place){true, take_mail(r, (*buffer)->bytes)};
  }
  r->ledger_offset = take_mail(r, sizeof(oar_status_block) + sum_bytes(r));
  r->results_offset = r->mail_end;
  OAR_EACH (result, r->script.plan->schedule.results) {
    oar_place *p = &r->places[(*result)->id];
    if (!p->is_mail) *p = (oar_place){true, take_mail(r, (*result)->bytes)};
  }
}

// This allocates only for a new executable, a first queue, or after another executable's has
// failed.
static oar_error *reserve(oar_gpu_executable *r, bool queues) {
  return oar_gpu_reserve(r->gpu, r->gpu->debug ? 0 : r->script.arena_bytes,
                         r->mail_end + (queues ? r->ledger_offset : 0));
}

// ---- The ledger ---------------------------------------------------------------------------------

static void clear_ledger(const oar_gpu_executable *r) {
  oar_status_block *ledger = host_ledger(r);
  memset(ledger, 0, sizeof *ledger + sum_bytes(r));
  memset(ledger->fault, 0xff, sizeof ledger->fault);
  ledger->vote = r->gpu->vote;
}

static oar_fault read_fault(const oar_gpu_executable *r) {
  const oar_status_block *ledger = host_ledger(r);
  if (!oar_status_has_fault(ledger)) return (oar_fault){0};
  uint64_t place_bits = ledger->fault[0] >> 8, value_bits = 0;
  for (int k = 0; k < OAR_FAULT_WORDS; k++) value_bits |= (ledger->fault[k] & 0xff) << 8 * k;
  oar_fault fault = {r->script.sites.items[place_bits >> OAR_FAULT_POSITION_BITS],
                     (int64_t)(place_bits % ((uint64_t)1 << OAR_FAULT_POSITION_BITS))};
  memcpy(&fault.value, &value_bits, sizeof fault.value);
  if (fault.op->def->kind == OAR_KIND_HOST) fault.message = r->message;
  return fault;
}

// Once the ledger is back. After a failed vote, a fault may be the work of garbage.
static oar_error *read_ledger(const oar_gpu_executable *r, oar_fault *fault) {
  r->gpu->vote.round = host_ledger(r)->vote.round;
  OAR_TRY(oar_gpu_require_communicator(r->gpu));
  *fault = read_fault(r);
  return NULL;
}

// ---- Copies -------------------------------------------------------------------------------------

// A result in a bucket does not live in the mailbox. When debugging, nothing does.
static oar_error *forward_mail(const oar_gpu_executable *r, oar_buffer_role role) {
  oar_gpu *gpu = r->gpu;
  OAR_EACH (buffer, r->script.buffers) {
    const oar_place *p = &r->places[(*buffer)->id];
    CUdeviceptr mail = gpu->mailbox + p->mail_offset, own = oar_address_of(r, *buffer, 0);
    if ((*buffer)->role != role || !p->is_mail || own == mail || !(*buffer)->bytes) continue;
    bool is_feed = role == OAR_BUFFER_FEED;
    OAR_TRY(OAR_CUDA(gpu, cuMemcpyDtoDAsync, is_feed ? own : mail, is_feed ? mail : own,
                     (*buffer)->bytes, gpu->stream));
  }
  return NULL;
}

static oar_error *copy_in(const oar_gpu *gpu, size_t begin, size_t end, CUstream stream) {
  return OAR_CUDA(gpu, cuMemcpyHtoDAsync, gpu->mailbox + begin, gpu->host_mailbox + begin,
                  end - begin, stream);
}

static oar_error *copy_out(const oar_gpu *gpu, size_t begin, size_t end) {
  return OAR_CUDA(gpu, cuMemcpyDtoHAsync, gpu->host_mailbox + begin, gpu->mailbox + begin,
                  end - begin, gpu->stream);
}

static oar_error *issue_with_mail(oar_gpu_executable *r, double *seconds) {
  OAR_TRY(copy_in(r->gpu, 0, r->results_offset, r->gpu->stream));
  OAR_TRY(forward_mail(r, OAR_BUFFER_FEED));
  OAR_TRY(oar_issue_launches(r, 0, seconds));
  OAR_TRY(forward_mail(r, OAR_BUFFER_TEMPORARY));
  return copy_out(r->gpu, r->ledger_offset, r->mail_end);
}

// ---- Graphs -------------------------------------------------------------------------------------

static bool uses_graphs(const oar_gpu_executable *r) {
  return !r->script.calls_host && !r->gpu->debug;
}

static oar_error *capture(oar_gpu_executable *r, oar_gpu_graph *g) {
  oar_gpu *gpu = r->gpu;
  oar_gpu_forget(gpu, g);
  OAR_TRY(OAR_CUDA(gpu, cuStreamBeginCapture, gpu->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  oar_error *error = g == &r->awaited ? issue_with_mail(r, NULL)
                                      : oar_issue_launches(r, (int)(g - r->queued), NULL);
  CUgraph captured = NULL;
  CUresult ended = gpu->cuda->cuStreamEndCapture(gpu->stream, &captured);
  if (!error) error = oar_cuda_error(gpu->cuda, ended, "cuStreamEndCapture");
  if (!error) error = oar_gpu_instantiate(gpu, captured, g);
  if (captured) gpu->cuda->cuGraphDestroy(captured);
  return error;
}

static oar_error *replay(oar_gpu_executable *r, oar_gpu_graph *g) {
  if (!g->executable || g->moves != r->gpu->moves) OAR_TRY(capture(r, g));
  OAR_TRY(oar_gpu_meet(r->gpu));
  return OAR_WITH_DEADLINE(r->gpu, OAR_CUDA(r->gpu, cuGraphLaunch, g->executable, r->gpu->stream));
}

// ---- Running ------------------------------------------------------------------------------------

// The collectives cannot be tried when the executable is prepared, which may fail on some ranks
// only.
static oar_error *get_ready(oar_gpu_executable *r, bool queues) {
  OAR_TRY(oar_gpu_require_communicator(r->gpu));
  OAR_TRY(reserve(r, queues));
  for (size_t i = 0; !r->is_rehearsed && i < r->script.launches.count; i++) {
    oar_message message = oar_message_of(r, &r->script.launches.items[i]);
    if (message.bytes)
      OAR_TRY(oar_gpu_rehearse(r->gpu, message.data, message.bytes, message.dtype));
  }
  r->is_rehearsed = true;
  clear_ledger(r);
  return NULL;
}

static void post_feeds(const oar_gpu_executable *r, const oar_feed *feeds, int slot) {
  char *mail = r->gpu->host_mailbox + oar_slot_offset(r, slot);
  OAR_EACH (buffer, r->script.buffers) {
    if ((*buffer)->role != OAR_BUFFER_FEED || !(*buffer)->bytes) continue;
    memcpy(mail + r->places[(*buffer)->id].mail_offset, feeds[(*buffer)->feed].data,
           (*buffer)->bytes);
  }
}

oar_error *oar_gpu_run(oar_gpu_executable *executable, oar_execution *run) {
  oar_gpu *gpu = executable->gpu;
  const oar_schedule *schedule = &executable->script.plan->schedule;
  OAR_TRY(get_ready(executable, false));
  post_feeds(executable, run->feeds, 0);
  if (uses_graphs(executable) && !run->seconds) {
    OAR_TRY(replay(executable, &executable->awaited));
  } else {
    OAR_TRY(oar_gpu_meet(gpu));
    OAR_TRY(issue_with_mail(executable, run->seconds));
  }
  OAR_TRY(oar_gpu_wait(gpu, gpu->stream));
  OAR_TRY(read_ledger(executable, &run->fault));
  for (size_t i = 0; i < schedule->results.count; i++) {
    run->results[i] =
        gpu->host_mailbox + executable->places[schedule->results.items[i]->id].mail_offset;
  }
  return NULL;
}

bool oar_gpu_can_queue(const oar_gpu_executable *executable) {
  return executable->script.adds_up && uses_graphs(executable);
}

static oar_error *begin_queue(oar_gpu_executable *r, const oar_metric_totals *totals) {
  OAR_TRY(get_ready(r, true));
  host_ledger(r)->mean_count = totals->mean_count;
  host_ledger(r)->weight = totals->weight;
  memcpy(host_ledger(r) + 1, totals->sums, sum_bytes(r));
  return copy_in(r->gpu, r->ledger_offset, r->results_offset, r->gpu->stream);
}

oar_error *oar_gpu_queue(oar_gpu_executable *executable, const oar_feed *feeds,
                         const oar_metric_totals *totals) {
  oar_gpu *gpu = executable->gpu;
  if (!executable->queue_length) OAR_TRY(begin_queue(executable, totals));
  int slot = (int)(executable->queue_length++ % OAR_FEED_SLOTS);
  // This waits for the step before the last, so the GPU always has one to work on.
  OAR_TRY(oar_gpu_wait_for_event(gpu, gpu->slot_free[slot]));
  post_feeds(executable, feeds, slot);
  size_t begin = oar_slot_offset(executable, slot);
  if (executable->ledger_offset)
    OAR_TRY(copy_in(gpu, begin, begin + executable->ledger_offset, gpu->copy_stream));
  OAR_TRY(oar_gpu_order(gpu, gpu->copy_stream, gpu->stream));
  OAR_TRY(replay(executable, &executable->queued[slot]));
  return OAR_CUDA(gpu, cuEventRecord, gpu->slot_free[slot], gpu->stream);
}

oar_error *oar_gpu_drain(oar_gpu_executable *executable, oar_metric_totals *totals,
                         oar_fault *fault) {
  if (!executable->queue_length) return NULL;
  executable->queue_length = 0;
  oar_gpu *gpu = executable->gpu;
  OAR_TRY(copy_out(gpu, executable->ledger_offset, executable->results_offset));
  // The steps that came before a replica was lost still count, if the abort lets the copy through.
  oar_error *error = oar_gpu_abandon(gpu, oar_gpu_wait(gpu, gpu->stream));
  if (error && (oar_gpu_is_stuck(gpu) || gpu->cuda->cuStreamQuery(gpu->stream))) return error;
  totals->steps += host_ledger(executable)->steps;
  memcpy(totals->sums, host_ledger(executable) + 1, sum_bytes(executable));
  return error ? error : read_ledger(executable, fault);
}

// ---- Preparing ----------------------------------------------------------------------------------

static void keep_host_copies(oar_gpu_executable *r, oar_buffer *const *buffers, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!buffers[i] || r->places[buffers[i]->id].host_copy) continue;
    r->places[buffers[i]->id].host_copy = OAR_NEW(&r->script.arena, char, buffers[i]->bytes);
  }
}

static oar_error *place_buffers(oar_gpu_executable *r) {
  lay_out_mailbox(r);
  OAR_EACH (item, r->script.buffers) {
    const oar_buffer *buffer = *item;
    bool is_constant = buffer->role == OAR_BUFFER_CONSTANT;
    if (buffer->role == OAR_BUFFER_STATE || buffer->bucket || !(is_constant || r->gpu->debug))
      continue;
    CUdeviceptr *address = &r->places[buffer->id].allocation;
    OAR_TRY(oar_gpu_allocate(r->gpu, buffer->bytes, address));
    if (is_constant)
      OAR_TRY(oar_gpu_write(r->gpu, *address, oar_known_data(buffer->value), buffer->bytes));
  }
  return reserve(r, false);
}

static oar_error *load_module(oar_gpu_executable *r) {
  if (!r->script.source.size) return NULL;
  oar_text image = {0};
  oar_error *error =
      oar_cuda_compile(r->gpu->nvrtc, r->script.source.data, r->gpu->architecture, &image);
  if (!error) error = OAR_CUDA(r->gpu, cuModuleLoadData, &r->module, image.data);
  oar_text_free(&image);
  oar_text_free(&r->script.source);
  return error;
}

// Does all that a capture forbids. A product writes only a temporary, so cuBLAS can set itself up
// on whatever its operands hold.
static oar_error *warm_up(oar_gpu_executable *r) {
  for (size_t i = 0; i < r->script.launches.count; i++) {
    const oar_gpu_launch *launch = &r->script.launches.items[i];
    const oar_kernel *kernel = launch->kernels.items[0];
    if (launch->kind == OAR_LAUNCH_KERNEL) {
      OAR_TRY(OAR_CUDA(r->gpu, cuModuleGetFunction, &r->functions[i], r->module, launch->name));
    } else if (launch->kind == OAR_LAUNCH_MATMUL) {
      OAR_TRY(oar_issue_product(r, &launch->product, 0));
    } else if (launch->kind == OAR_LAUNCH_HOST_CALL) {
      keep_host_copies(r, kernel->inputs.items, kernel->inputs.count);
      keep_host_copies(r, kernel->outputs.items, kernel->outputs.count);
    }
  }
  if (r->script.arena.failed) return oar_out_of_memory();
  return oar_gpu_wait(r->gpu, r->gpu->stream);
}

static oar_error *load(oar_gpu_executable *r, const oar_plan *plan) {
  OAR_TRY(oar_gpu_launch_list_create(plan, &r->script));
  r->places = OAR_NEW(&r->script.arena, oar_place, r->script.buffers.count);
  r->functions = OAR_NEW(&r->script.arena, CUfunction, r->script.launches.count);
  if (r->script.arena.failed) return oar_out_of_memory();
  OAR_TRY(place_buffers(r));
  OAR_TRY(load_module(r));
  return warm_up(r);
}

oar_error *oar_gpu_prepare(oar_gpu *gpu, const oar_plan *plan, oar_gpu_executable **executable) {
  oar_gpu_executable *r = calloc(1, sizeof *r);
  if (!r) return oar_out_of_memory();
  r->gpu = gpu;
  oar_error *error = load(r, plan);
  if (error) oar_gpu_discard(r);
  *executable = error ? NULL : r;
  return error;
}

void oar_gpu_discard(oar_gpu_executable *executable) {
  oar_gpu *gpu = executable->gpu;
  if (!oar_gpu_is_stuck(gpu)) oar_error_free(oar_gpu_abandon(gpu, oar_gpu_wait(gpu, gpu->stream)));
  if (oar_gpu_is_stuck(gpu)) return;
  oar_gpu_forget(gpu, &executable->awaited);
  for (int slot = 0; slot < OAR_FEED_SLOTS; slot++) oar_gpu_forget(gpu, &executable->queued[slot]);
  if (executable->module) gpu->cuda->cuModuleUnload(executable->module);
  for (size_t i = 0; executable->places && i < executable->script.buffers.count; i++) {
    if (executable->places[i].allocation) gpu->cuda->cuMemFree(executable->places[i].allocation);
  }
  oar_gpu_launch_list_free(&executable->script);
  free(executable);
}
