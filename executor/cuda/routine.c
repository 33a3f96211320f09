#include "executor/cuda/routine.h"

#include <stdlib.h>
#include <string.h>

#include "executor/cuda/compiler.h"
#include "executor/cuda/ledger.h"
#include "passes/print.h"

enum { ALL_NAN = 0xff };

// Where a buffer is, unless that is the arena or a state's own memory.
typedef struct {
  bool is_mail;
  size_t mail_offset;
  CUdeviceptr allocation;  // Of a constant or, when debugging, of any buffer but a state.
  void *host_copy;         // For a host op.
} place;

typedef struct {
  CUgraphExec executable;
  uint64_t moves;  // The GPU's, at the capture.
} graph;

struct oar_gpu_routine {
  oar_gpu *gpu;
  oar_cuda_script script;
  CUmodule module;
  CUfunction *functions;  // For each launch.
  place *places;          // For each buffer.
  size_t ledger_offset, results_offset, mail_end;
  graph awaited, queued[OAR_FEED_SLOTS];
  uint64_t queue_length;
  const char *message;  // Of the host op that failed.
};

// ---- Addresses ----------------------------------------------------------------------------------

static size_t slot_offset(const oar_gpu_routine *r, int slot) { return (size_t)slot * r->mail_end; }

static CUdeviceptr address_of(const oar_gpu_routine *r, const oar_buffer *buffer, int slot) {
  const place *p = &r->places[buffer->id];
  if (buffer->role == OAR_BUFFER_STATE) return (uintptr_t)buffer->state;
  if (p->allocation) return p->allocation;
  if (!p->is_mail) return r->gpu->arena + buffer->offset;
  return r->gpu->mailbox + p->mail_offset +
         (buffer->role == OAR_BUFFER_FEED ? slot_offset(r, slot) : 0);
}

static CUdeviceptr device_ledger(const oar_gpu_routine *r) {
  return r->gpu->mailbox + r->ledger_offset;
}

static oar_ledger *host_ledger(const oar_gpu_routine *r) {
  return (oar_ledger *)(r->gpu->host_mailbox + r->ledger_offset);
}

static size_t sum_bytes(const oar_gpu_routine *r) {
  return r->script.adds_up ? r->script.plan->schedule.results.count * sizeof(double) : 0;
}

static size_t take_mail(oar_gpu_routine *r, size_t bytes) {
  size_t offset = r->mail_end;
  r->mail_end += (size_t)oar_round_up((int64_t)bytes, OAR_BUFFER_ALIGNMENT);
  return offset;
}

static void lay_out_mailbox(oar_gpu_routine *r) {
  OAR_EACH (buffer, r->script.buffers) {
    if ((*buffer)->role != OAR_BUFFER_FEED) continue;
    r->places[(*buffer)->id] = (place){true, take_mail(r, (*buffer)->bytes)};
  }
  r->ledger_offset = take_mail(r, sizeof(oar_ledger) + sum_bytes(r));
  r->results_offset = r->mail_end;
  OAR_EACH (result, r->script.plan->schedule.results) {
    place *p = &r->places[(*result)->id];
    if (!p->is_mail) *p = (place){true, take_mail(r, (*result)->bytes)};
  }
}

// This allocates only for a new routine, a first queue, or after another routine's has failed.
static oar_error *reserve(oar_gpu_routine *r, bool queues) {
  return oar_gpu_reserve(r->gpu, r->gpu->debug ? 0 : r->script.arena_bytes,
                         r->mail_end + (queues ? r->ledger_offset : 0));
}

// ---- The ledger ---------------------------------------------------------------------------------

static void clear_ledger(const oar_gpu_routine *r) {
  oar_ledger *ledger = host_ledger(r);
  memset(ledger, 0, sizeof *ledger + sum_bytes(r));
  memset(ledger->fault, 0xff, sizeof ledger->fault);
}

static oar_fault read_fault(const oar_gpu_routine *r) {
  const oar_ledger *ledger = host_ledger(r);
  if (!oar_ledger_failed(ledger)) return (oar_fault){0};
  uint64_t place_bits = ledger->fault[0] >> 8, value_bits = 0;
  for (int k = 0; k < OAR_FAULT_WORDS; k++) value_bits |= (ledger->fault[k] & 0xff) << 8 * k;
  oar_fault fault = {r->script.sites.items[place_bits >> OAR_FAULT_POSITION_BITS],
                     (int64_t)(place_bits % ((uint64_t)1 << OAR_FAULT_POSITION_BITS))};
  memcpy(&fault.value, &value_bits, sizeof fault.value);
  if (fault.op->def->kind == OAR_KIND_HOST) fault.message = r->message;
  return fault;
}

// ---- Launches -----------------------------------------------------------------------------------

static oar_error *launch_kernel(const oar_gpu_routine *r, const oar_launch *launch, int slot) {
  CUdeviceptr addresses[1 + OAR_CUDA_MOST_BUFFERS] = {device_ledger(r)};
  void *arguments[1 + OAR_CUDA_MOST_BUFFERS] = {addresses};
  for (size_t i = 1; i <= launch->arguments.count; i++) {
    addresses[i] = address_of(r, launch->arguments.items[i - 1], slot);
    arguments[i] = &addresses[i];
  }
  return OAR_CUDA(r->gpu, cuLaunchKernel, r->functions[launch - r->script.launches.items],
                  (unsigned)launch->blocks, 1, 1, OAR_CUDA_THREADS, 1, 1, 0, r->gpu->stream,
                  arguments, NULL);
}

static oar_error *multiply(const oar_gpu_routine *r, const oar_cuda_product *p, int slot) {
  return oar_gpu_multiply(r->gpu, p, address_of(r, p->left.buffer, slot),
                          address_of(r, p->right.buffer, slot),
                          address_of(r, p->result.buffer, slot));
}

// A callback is spared the garbage that follows a fault. Its own goes into the ledger.
static oar_error *call_host(oar_gpu_routine *r, const oar_launch *launch) {
  const oar_kernel *kernel = launch->kernels.items[0];
  const oar_op *op = kernel->op;
  oar_ledger ledger;
  uint64_t key = oar_fault_key(launch->site, 0);
  OAR_TRY(oar_gpu_read(r->gpu, device_ledger(r), &ledger, sizeof ledger));
  if (ledger.fault[0] < key) return NULL;

  void *inputs[OAR_MAX_PORTS] = {0}, *outputs[OAR_MAX_PORTS] = {0};
  for (size_t i = 0; i < op->input_count; i++) {
    const oar_buffer *input = kernel->inputs[i];
    if (!input) continue;
    inputs[i] = r->places[input->id].host_copy;
    OAR_TRY(oar_gpu_read(r->gpu, address_of(r, input, 0), inputs[i], input->bytes));
  }
  for (size_t i = 0; i < op->output_count; i++)
    outputs[i] = r->places[kernel->outputs[i]->id].host_copy;
  oar_fault fault = {0};
  op->def->reference(op, inputs, outputs, &fault);
  if (fault.op) {
    r->message = fault.message;
    for (int k = 0; k < OAR_FAULT_WORDS; k++) ledger.fault[k] = key;
    return oar_gpu_write(r->gpu, device_ledger(r), &ledger, sizeof ledger);
  }
  for (size_t i = 0; i < op->output_count; i++) {
    const oar_buffer *output = kernel->outputs[i];
    OAR_TRY(oar_gpu_write(r->gpu, address_of(r, output, 0), outputs[i], output->bytes));
  }
  return NULL;
}

static oar_error *issue(oar_gpu_routine *r, const oar_launch *launch, int slot) {
  switch (launch->kind) {
    case OAR_LAUNCH_KERNEL: OAR_TRY(launch_kernel(r, launch, slot)); break;
    case OAR_LAUNCH_PRODUCT: OAR_TRY(multiply(r, &launch->product, slot)); break;
    case OAR_LAUNCH_HOST: return call_host(r, launch);
  }
  return r->gpu->debug ? OAR_CUDA(r->gpu, cuStreamSynchronize, r->gpu->stream) : NULL;
}

static oar_error *issue_timed(oar_gpu_routine *r, const oar_launch *launch, double *seconds) {
  oar_gpu *gpu = r->gpu;
  float milliseconds;
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->start, gpu->stream));
  OAR_TRY(issue(r, launch, 0));
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->end, gpu->stream));
  OAR_TRY(OAR_CUDA(gpu, cuEventSynchronize, gpu->end));
  OAR_TRY(OAR_CUDA(gpu, cuEventElapsedTime, &milliseconds, gpu->start, gpu->end));
  seconds[launch->wave] += milliseconds / 1e3;
  return NULL;
}

static oar_error *poison(const oar_gpu_routine *r) {
  oar_gpu *gpu = r->gpu;
  OAR_EACH (buffer, r->script.buffers) {
    if ((*buffer)->role != OAR_BUFFER_TEMPORARY || !(*buffer)->bytes) continue;
    OAR_TRY(OAR_CUDA(gpu, cuMemsetD8Async, address_of(r, *buffer, 0), ALL_NAN, (*buffer)->bytes,
                     gpu->stream));
  }
  return NULL;
}

static oar_error *issue_all(oar_gpu_routine *r, int slot, double *seconds) {
  if (r->gpu->poison) OAR_TRY(poison(r));
  OAR_EACH (launch, r->script.launches) {
    oar_error *error = seconds ? issue_timed(r, launch, seconds) : issue(r, launch, slot);
    if (!error) continue;
    const oar_kernel *first = launch->kernels.items[0];
    return first ? oar_error_within(error, "%s", oar_kernel_title(first).text) : error;
  }
  return NULL;
}

// When debugging, feeds and results have allocations of their own beside their mail.
static oar_error *forward_mail(const oar_gpu_routine *r, oar_buffer_role role) {
  oar_gpu *gpu = r->gpu;
  OAR_EACH (buffer, r->script.buffers) {
    const place *p = &r->places[(*buffer)->id];
    if ((*buffer)->role != role || !p->is_mail || !p->allocation || !(*buffer)->bytes) continue;
    CUdeviceptr mail = gpu->mailbox + p->mail_offset;
    bool is_feed = role == OAR_BUFFER_FEED;
    OAR_TRY(OAR_CUDA(gpu, cuMemcpyDtoDAsync, is_feed ? p->allocation : mail,
                     is_feed ? mail : p->allocation, (*buffer)->bytes, gpu->stream));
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

static oar_error *issue_with_mail(oar_gpu_routine *r, double *seconds) {
  OAR_TRY(copy_in(r->gpu, 0, r->results_offset, r->gpu->stream));
  OAR_TRY(forward_mail(r, OAR_BUFFER_FEED));
  OAR_TRY(issue_all(r, 0, seconds));
  OAR_TRY(forward_mail(r, OAR_BUFFER_TEMPORARY));
  return copy_out(r->gpu, r->ledger_offset, r->mail_end);
}

// ---- Graphs -------------------------------------------------------------------------------------

static bool uses_graphs(const oar_gpu_routine *r) {
  return !r->script.calls_host && !r->gpu->debug;
}

static void forget(const oar_gpu *gpu, graph *g) {
  if (g->executable) gpu->cuda->cuGraphExecDestroy(g->executable);
  g->executable = NULL;
}

static oar_error *capture(oar_gpu_routine *r, graph *g) {
  oar_gpu *gpu = r->gpu;
  forget(gpu, g);
  OAR_TRY(OAR_CUDA(gpu, cuStreamBeginCapture, gpu->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  oar_error *error =
      g == &r->awaited ? issue_with_mail(r, NULL) : issue_all(r, (int)(g - r->queued), NULL);
  CUgraph captured = NULL;
  CUresult ended = gpu->cuda->cuStreamEndCapture(gpu->stream, &captured);
  if (!error) error = oar_cuda_error(gpu->cuda, ended, "cuStreamEndCapture");
  if (!error) error = OAR_CUDA(gpu, cuGraphInstantiateWithFlags, &g->executable, captured, 0);
  if (captured) gpu->cuda->cuGraphDestroy(captured);
  g->moves = gpu->moves;
  return error;
}

static oar_error *replay(oar_gpu_routine *r, graph *g) {
  if (!g->executable || g->moves != r->gpu->moves) OAR_TRY(capture(r, g));
  return OAR_CUDA(r->gpu, cuGraphLaunch, g->executable, r->gpu->stream);
}

// ---- Running ------------------------------------------------------------------------------------

static void post_feeds(const oar_gpu_routine *r, const oar_feed *feeds, int slot) {
  char *mail = r->gpu->host_mailbox + slot_offset(r, slot);
  OAR_EACH (buffer, r->script.buffers) {
    if ((*buffer)->role != OAR_BUFFER_FEED || !(*buffer)->bytes) continue;
    memcpy(mail + r->places[(*buffer)->id].mail_offset, feeds[(*buffer)->feed].data,
           (*buffer)->bytes);
  }
}

oar_error *oar_gpu_run(oar_gpu_routine *routine, oar_run *run) {
  oar_gpu *gpu = routine->gpu;
  const oar_schedule *schedule = &routine->script.plan->schedule;
  OAR_TRY(reserve(routine, false));
  post_feeds(routine, run->feeds, 0);
  clear_ledger(routine);
  OAR_TRY(uses_graphs(routine) && !run->seconds ? replay(routine, &routine->awaited)
                                                : issue_with_mail(routine, run->seconds));
  OAR_TRY(OAR_CUDA(gpu, cuStreamSynchronize, gpu->stream));
  run->fault = read_fault(routine);
  for (size_t i = 0; i < schedule->results.count; i++) {
    run->results[i] =
        gpu->host_mailbox + routine->places[schedule->results.items[i]->id].mail_offset;
  }
  return NULL;
}

bool oar_gpu_can_queue(const oar_gpu_routine *routine) {
  return routine->script.adds_up && uses_graphs(routine);
}

static oar_error *begin_queue(oar_gpu_routine *r, const oar_tally *tally) {
  OAR_TRY(reserve(r, true));
  clear_ledger(r);
  host_ledger(r)->weight = tally->weight;
  memcpy(host_ledger(r) + 1, tally->sums, sum_bytes(r));
  return copy_in(r->gpu, r->ledger_offset, r->results_offset, r->gpu->stream);
}

oar_error *oar_gpu_queue(oar_gpu_routine *routine, const oar_feed *feeds, const oar_tally *tally) {
  oar_gpu *gpu = routine->gpu;
  if (!routine->queue_length) OAR_TRY(begin_queue(routine, tally));
  int slot = (int)(routine->queue_length++ % OAR_FEED_SLOTS);
  // This waits for the step before the last, so the GPU always has one to work on.
  OAR_TRY(OAR_CUDA(gpu, cuEventSynchronize, gpu->slot_free[slot]));
  post_feeds(routine, feeds, slot);
  size_t begin = slot_offset(routine, slot);
  if (routine->ledger_offset)
    OAR_TRY(copy_in(gpu, begin, begin + routine->ledger_offset, gpu->copy_stream));
  OAR_TRY(OAR_CUDA(gpu, cuEventRecord, gpu->copied, gpu->copy_stream));
  OAR_TRY(OAR_CUDA(gpu, cuStreamWaitEvent, gpu->stream, gpu->copied, 0));
  OAR_TRY(replay(routine, &routine->queued[slot]));
  return OAR_CUDA(gpu, cuEventRecord, gpu->slot_free[slot], gpu->stream);
}

oar_error *oar_gpu_drain(oar_gpu_routine *routine, oar_tally *tally, oar_fault *fault) {
  if (!routine->queue_length) return NULL;
  routine->queue_length = 0;
  OAR_TRY(copy_out(routine->gpu, routine->ledger_offset, routine->results_offset));
  OAR_TRY(OAR_CUDA(routine->gpu, cuStreamSynchronize, routine->gpu->stream));
  tally->steps += host_ledger(routine)->steps;
  memcpy(tally->sums, host_ledger(routine) + 1, sum_bytes(routine));
  *fault = read_fault(routine);
  return NULL;
}

// ---- Preparing ----------------------------------------------------------------------------------

static void keep_host_copies(oar_gpu_routine *r, oar_buffer *const *buffers, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (!buffers[i] || r->places[buffers[i]->id].host_copy) continue;
    r->places[buffers[i]->id].host_copy = OAR_NEW(&r->script.arena, char, buffers[i]->bytes);
  }
}

static oar_error *place_buffers(oar_gpu_routine *r) {
  lay_out_mailbox(r);
  OAR_EACH (item, r->script.buffers) {
    const oar_buffer *buffer = *item;
    bool is_constant = buffer->role == OAR_BUFFER_CONSTANT;
    if (buffer->role == OAR_BUFFER_STATE || !(is_constant || r->gpu->debug)) continue;
    CUdeviceptr *address = &r->places[buffer->id].allocation;
    OAR_TRY(oar_gpu_allocate(r->gpu, buffer->bytes, address));
    if (is_constant)
      OAR_TRY(oar_gpu_write(r->gpu, *address, oar_known_data(buffer->value), buffer->bytes));
  }
  return reserve(r, false);
}

static oar_error *load_module(oar_gpu_routine *r) {
  if (!r->script.source.size) return NULL;
  oar_text cubin = {0};
  oar_error *error =
      oar_cuda_compile(r->gpu->nvrtc, r->script.source.data, r->gpu->architecture, &cubin);
  if (!error) error = OAR_CUDA(r->gpu, cuModuleLoadData, &r->module, cubin.data);
  oar_text_free(&cubin);
  oar_text_free(&r->script.source);
  return error;
}

// Does all that a capture forbids. A product writes only a temporary, so cuBLAS can set itself up
// on whatever its operands hold.
static oar_error *warm_up(oar_gpu_routine *r) {
  for (size_t i = 0; i < r->script.launches.count; i++) {
    const oar_launch *launch = &r->script.launches.items[i];
    const oar_kernel *kernel = launch->kernels.items[0];
    if (launch->kind == OAR_LAUNCH_KERNEL) {
      OAR_TRY(OAR_CUDA(r->gpu, cuModuleGetFunction, &r->functions[i], r->module, launch->name));
    } else if (launch->kind == OAR_LAUNCH_PRODUCT) {
      OAR_TRY(multiply(r, &launch->product, 0));
    } else {
      keep_host_copies(r, kernel->inputs, kernel->op->input_count);
      keep_host_copies(r, kernel->outputs, kernel->op->output_count);
    }
  }
  if (r->script.arena.failed) return oar_out_of_memory();
  return OAR_CUDA(r->gpu, cuStreamSynchronize, r->gpu->stream);
}

static oar_error *load(oar_gpu_routine *r, const oar_plan *plan) {
  OAR_TRY(oar_cuda_script_create(plan, &r->script));
  r->places = OAR_NEW(&r->script.arena, place, r->script.buffers.count);
  r->functions = OAR_NEW(&r->script.arena, CUfunction, r->script.launches.count);
  if (r->script.arena.failed) return oar_out_of_memory();
  OAR_TRY(place_buffers(r));
  OAR_TRY(load_module(r));
  return warm_up(r);
}

oar_error *oar_gpu_prepare(oar_gpu *gpu, const oar_plan *plan, oar_gpu_routine **routine) {
  oar_gpu_routine *r = calloc(1, sizeof *r);
  if (!r) return oar_out_of_memory();
  r->gpu = gpu;
  oar_error *error = load(r, plan);
  if (error) oar_gpu_discard(r);
  *routine = error ? NULL : r;
  return error;
}

void oar_gpu_discard(oar_gpu_routine *routine) {
  const oar_gpu *gpu = routine->gpu;
  gpu->cuda->cuStreamSynchronize(gpu->stream);
  forget(gpu, &routine->awaited);
  for (int slot = 0; slot < OAR_FEED_SLOTS; slot++) forget(gpu, &routine->queued[slot]);
  if (routine->module) gpu->cuda->cuModuleUnload(routine->module);
  for (size_t i = 0; routine->places && i < routine->script.buffers.count; i++) {
    if (routine->places[i].allocation) gpu->cuda->cuMemFree(routine->places[i].allocation);
  }
  oar_cuda_script_free(&routine->script);
  free(routine);
}
