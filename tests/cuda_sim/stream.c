// Simulated streams and events.
#include <time.h>

#include "tests/cuda_sim/driver.h"

struct CUevent_st {
  sim_object object;
  bool timed, polled;
  sim_mark mark;    // The mark's queue is NULL until the event is recorded.
  CUgraph capture;  // The capture in which the event was last recorded, or NULL.
  size_t records;
  double milliseconds;
};

static CUstream streams;

CUstream sim_streams(void) {
  for (CUstream *link = &streams; *link;) {
    CUstream stream = *link;
    if (stream->object.alive || stream->queue.cursor) {
      link = &stream->next;
    } else {
      *link = stream->next;
    }
  }
  return streams;
}

static CUresult check_handle(CUstream stream, const sim_device *device) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (!stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) {
    return sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "use a created stream, not a default one");
  }
  return sim_check(stream, "stream", device);
}

CUresult sim_stream_check(CUstream stream) {
  SIM_TRY(check_handle(stream, sim_current()));
  return stream->capture ? sim_capture_status(stream->capture) : CUDA_SUCCESS;
}

static sim_queue *queue_of(CUstream stream) {
  return stream->capture ? stream->branch : &stream->queue;
}

void *sim_stream_add(CUstream stream, sim_action *action, size_t payload_size) {
  return sim_queue_add(queue_of(stream), action, payload_size);
}

static CUresult try_to_finish(sim_mark mark) {
  static size_t rotation;
  return sim_queue_run(mark, &rotation) ? mark.queue->device->fault : CUDA_ERROR_NOT_READY;
}

static CUresult finish(sim_mark mark) {
  CUresult result = try_to_finish(mark);
  if (result != CUDA_ERROR_NOT_READY) return result;
  return sim_refuse(CUDA_ERROR_ILLEGAL_STATE, "this blocks on a collective, and so could hang");
}

// Answers a query. Pending work is "not ready" at the first query, and runs at the second, so a
// caller's polling loop is always exercised.
static CUresult poll(sim_mark mark, bool *polled) {
  *polled = mark.queue->done < mark.count && !*polled;
  return *polled ? CUDA_ERROR_NOT_READY : try_to_finish(mark);
}

CUresult sim_device_finish(sim_device *device) {
  sim_queue all = {.device = device};
  for (CUstream stream = sim_streams(); stream; stream = stream->next) {
    if (stream->object.device == device) sim_queue_wait(&all, sim_queue_end(&stream->queue));
  }
  return finish(sim_queue_end(&all));
}

// ---- Streams ------------------------------------------------------------------------------------

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
  SIM_CALL(SIM_NO_CAPTURE);
  if (Flags != CU_STREAM_NON_BLOCKING) {
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "streams must be CU_STREAM_NON_BLOCKING");
  }
  CUstream stream = sim_create("stream", sizeof *stream);
  stream->queue.device = sim_current();
  stream->next = streams;
  streams = stream;
  *phStream = stream;
  return CUDA_SUCCESS;
}

static CUresult check_not_capturing(CUstream stream) {
  SIM_TRY(check_handle(stream, NULL));
  if (!stream->capture) return CUDA_SUCCESS;
  return sim_capture_refuse(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                            "the stream is capturing");
}

CUresult cuStreamDestroy(CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(check_not_capturing(hStream));
  sim_destroy(&hStream->object);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream) {
  SIM_CALL(SIM_NO_CAPTURE);
  SIM_TRY(check_not_capturing(hStream));
  return finish(sim_queue_end(&hStream->queue));
}

CUresult cuStreamQuery(CUstream hStream) {
  SIM_CALL(SIM_NO_CAPTURE);
  SIM_TRY(check_not_capturing(hStream));
  return poll(sim_queue_end(&hStream->queue), &hStream->polled);
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(check_handle(hStream, NULL));
  *captureStatus = CU_STREAM_CAPTURE_STATUS_NONE;
  if (!hStream->capture) return CUDA_SUCCESS;
  *captureStatus = sim_capture_status(hStream->capture) ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                                        : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(sim_stream_check(hStream));
  SIM_TRY(sim_check(hEvent, "event", NULL));
  if (Flags) return sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "flags are not simulated");
  if (!hEvent->mark.queue) return CUDA_SUCCESS;
  if (hEvent->capture && !sim_capture_is_open(hEvent->capture)) {
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "the event was recorded in a capture that ended");
  }
  if (hStream->capture && hStream->capture != hEvent->capture) {
    return sim_capture_refuse(
        hStream->capture,
        hEvent->capture ? CUDA_ERROR_STREAM_CAPTURE_MERGE : CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
        "the event was recorded outside this capture");
  }
  if (hEvent->capture && !hStream->capture) sim_capture_join(hEvent->capture, hStream);
  sim_queue_wait(queue_of(hStream), hEvent->mark);
  return CUDA_SUCCESS;
}

// ---- Events -------------------------------------------------------------------------------------

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
  SIM_CALL(SIM_NO_CAPTURE);
  if (Flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) return CUDA_ERROR_INVALID_VALUE;
  *phEvent = sim_create("event", sizeof **phEvent);
  (*phEvent)->timed = !(Flags & CU_EVENT_DISABLE_TIMING);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(sim_check(hEvent, "event", NULL));
  sim_destroy(&hEvent->object);
  return CUDA_SUCCESS;
}

typedef struct {
  CUevent event;
  size_t record;
} timestamp;

static void run_timestamp(sim_device *device, void *payload) {
  (void)device;
  const timestamp *s = payload;
  if (s->record != s->event->records) return;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  s->event->milliseconds = (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(sim_stream_check(hStream));
  SIM_TRY(sim_check(hEvent, "event", sim_current()));
  timestamp s = {.event = hEvent, .record = ++hEvent->records};
  if (!hStream->capture) *(timestamp *)sim_stream_add(hStream, run_timestamp, sizeof s) = s;
  hEvent->mark = sim_queue_end(queue_of(hStream));
  hEvent->capture = hStream->capture;
  hEvent->polled = false;
  return CUDA_SUCCESS;
}

static CUresult check_not_captured(CUevent event) {
  SIM_TRY(sim_check(event, "event", NULL));
  if (!event->capture) return CUDA_SUCCESS;
  return sim_capture_refuse(event->capture, CUDA_ERROR_CAPTURED_EVENT,
                            "the event was last recorded in a capture");
}

CUresult cuEventSynchronize(CUevent hEvent) {
  SIM_CALL(SIM_NO_CAPTURE);
  SIM_TRY(check_not_captured(hEvent));
  return hEvent->mark.queue ? finish(hEvent->mark) : CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent) {
  SIM_CALL(SIM_NO_CAPTURE);
  SIM_TRY(check_not_captured(hEvent));
  return hEvent->mark.queue ? poll(hEvent->mark, &hEvent->polled) : CUDA_SUCCESS;
}

static CUresult check_time(CUevent event) {
  SIM_TRY(check_not_captured(event));
  if (!event->timed || !event->mark.queue) return CUDA_ERROR_INVALID_HANDLE;
  return event->mark.queue->done < event->mark.count ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(check_time(start));
  SIM_TRY(check_time(end));
  *milliseconds = (float)(end->milliseconds - start->milliseconds);
  return CUDA_SUCCESS;
}
