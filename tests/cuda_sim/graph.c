// Stream capture and graphs. A graph keeps one queue, called a branch, for each stream that took
// part in its capture. Only the captured waits order one branch against another, and each replay
// lets a different branch run ahead.
#include "tests/cuda_sim/driver.h"

struct CUgraph_st {
  sim_object object;
  CUstream origin;  // The stream that began the capture, or NULL once the capture has ended.
  bool invalidated;
  int executables;
  sim_queue *branches, *main_branch;
  CUgraph outer;  // A capture that the same thread began earlier.
};

struct CUgraphExec_st {
  sim_object object;
  CUgraph graph;  // The graph's branches stay usable after its handle is destroyed.
  size_t rotation;
};

static _Thread_local CUgraph thread_capture;

CUgraph sim_thread_capture(void) { return thread_capture; }

bool sim_graph_exists(CUgraph graph) { return graph->object.alive || graph->executables; }

bool sim_capture_is_open(CUgraph capture) { return capture->origin != NULL; }

CUresult sim_capture_status(CUgraph capture) {
  return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult sim_capture_refuse(CUgraph capture, CUresult result, const char *reason) {
  capture->invalidated = true;
  return sim_refuse(result, "%s", reason);
}

void sim_capture_join(CUgraph capture, CUstream stream) {
  sim_queue *branch = sim_allocate(sizeof *branch);
  *branch = (sim_queue){
      .device = stream->object.device, .replays = true, .next_in_graph = capture->branches};
  capture->branches = branch;
  stream->branch = branch;
  stream->capture = capture;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(sim_stream_check(hStream));
  if (hStream->capture) return sim_refuse(CUDA_ERROR_ILLEGAL_STATE, "already capturing");
  if (mode != CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) {
    return sim_refuse(CUDA_ERROR_INVALID_VALUE, "use CU_STREAM_CAPTURE_MODE_THREAD_LOCAL");
  }
  CUgraph graph = sim_create("graph", sizeof *graph);
  graph->origin = hStream;
  graph->outer = thread_capture;
  thread_capture = graph;
  sim_capture_join(graph, hStream);
  graph->main_branch = hStream->branch;
  return CUDA_SUCCESS;
}

static void rewind_branches(CUgraph graph) {
  for (sim_queue *branch = graph->branches; branch; branch = branch->next_in_graph)
    sim_queue_rewind(branch);
}

// Fails if some branch has work that the end of the main branch does not depend on.
static CUresult check_joined(CUgraph graph) {
  sim_queue_plan(sim_queue_end(graph->main_branch));
  for (const sim_queue *branch = graph->branches; branch; branch = branch->next_in_graph) {
    for (const sim_work *work = branch->goal ? branch->first_unplanned : branch->first; work;
         work = work->next) {
      if (!work->action) continue;
      return sim_refuse(CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a side stream has not rejoined");
    }
  }
  return CUDA_SUCCESS;
}

// This works in a poisoned context too, or the thread could never leave its capture.
CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
  SIM_CALL(SIM_INIT);
  *phGraph = NULL;
  SIM_TRY(sim_check(hStream, "stream", NULL));
  CUgraph graph = hStream->capture;
  if (!graph) return sim_refuse(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
  if (graph->origin != hStream) {
    return sim_capture_refuse(graph, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED,
                              "the capture began on another stream");
  }
  CUgraph *link = &thread_capture;
  while (*link && *link != graph) link = &(*link)->outer;
  if (!*link) {
    return sim_capture_refuse(graph, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD,
                              "the capture began on another thread");
  }
  *link = graph->outer;
  graph->origin = NULL;
  for (CUstream stream = sim_streams(); stream; stream = stream->next) {
    if (stream->capture == graph) stream->capture = NULL;
  }
  CUresult result = graph->object.device->fault;
  if (!result) result = sim_capture_status(graph);
  if (!result) result = check_joined(graph);
  if (result) {
    sim_destroy(&graph->object);
  } else {
    *phGraph = graph;
  }
  return result;
}

// A cuBLAS call is one node here, and may be several on a GPU.
CUresult cuGraphGetNodes(CUgraph hGraph, CUgraphNode *nodes, size_t *numNodes) {
  SIM_CALL(SIM_INIT);
  SIM_TRY(sim_check(hGraph, "graph", NULL));
  if (nodes) return sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "nodes can only be counted");
  *numNodes = 0;
  for (const sim_queue *branch = hGraph->branches; branch; branch = branch->next_in_graph) {
    for (const sim_work *work = branch->first; work; work = work->next) {
      if (work->action) ++*numNodes;
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  SIM_CALL(SIM_INIT);
  SIM_TRY(sim_check(hGraph, "graph", NULL));
  sim_destroy(&hGraph->object);
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags) {
  SIM_CALL(SIM_NO_CAPTURE);
  SIM_TRY(sim_check(hGraph, "graph", sim_current()));
  if (flags) return sim_refuse(CUDA_ERROR_NOT_SUPPORTED, "flags are not simulated");
  *phGraphExec = sim_create("executable graph", sizeof **phGraphExec);
  (*phGraphExec)->graph = hGraph;
  hGraph->executables++;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(sim_check(hGraphExec, "executable graph", NULL));
  sim_destroy(&hGraphExec->object);
  hGraphExec->graph->executables--;
  return CUDA_SUCCESS;
}

typedef struct {
  CUgraphExec executable;
  bool has_begun;
} launch;

static void replay(sim_device *device, void *payload) {
  (void)device;
  launch *l = payload;
  CUgraph graph = l->executable->graph;
  if (!l->has_begun) rewind_branches(graph);
  l->has_begun = true;
  if (!sim_queue_run(sim_queue_end(graph->main_branch), &l->executable->rotation)) sim_stall_work();
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  SIM_CALL(SIM_CONTEXT);
  SIM_TRY(sim_stream_check(hStream));
  SIM_TRY(sim_check(hGraphExec, "executable graph", sim_current()));
  if (hStream->capture) {
    return sim_capture_refuse(hStream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
                              "a graph launch cannot be captured");
  }
  *(launch *)sim_stream_add(hStream, replay, sizeof(launch)) = (launch){.executable = hGraphExec};
  return CUDA_SUCCESS;
}
