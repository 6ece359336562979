// CUDA graphs: a capture keeps the operations, and a replay queues them again.
#include "graphs.h"

#include <algorithm>
#include <list>
#include <thread>
#include <utility>

#include "devices.h"

namespace {

struct Capture {
    Graph *graph;
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    std::vector<Stream *> streams;
    bool invalidated = false;
};

std::list<Capture> &captures = *new std::list<Capture>;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

std::list<Capture>::iterator capture_of(Graph *graph) {
    auto matches = [graph](const Capture &capture) { return capture.graph == graph; };
    return std::find_if(captures.begin(), captures.end(), matches);
}

bool restricts_this_thread(const Capture &capture) {
    if (thread_mode == cudaStreamCaptureModeRelaxed) return false;
    if (capture.mode == cudaStreamCaptureModeRelaxed) return false;
    if (capture.thread == std::this_thread::get_id()) return true;
    return thread_mode == cudaStreamCaptureModeGlobal && capture.mode == thread_mode;
}

}  // namespace

cudaError_t check_not_capturing(Stream *stream) {
    std::lock_guard lock(scheduler_mutex());
    for (Capture &capture : captures) {
        if (restricts_this_thread(capture) || (stream && stream->capture == capture.graph)) {
            capture.invalidated = true;
            return fail(cudaErrorStreamCaptureUnsupported);
        }
    }
    return cudaSuccess;
}

bool join_capture(Stream *stream, Graph *graph) {
    std::lock_guard lock(scheduler_mutex());
    auto capture = capture_of(graph);
    if (capture == captures.end()) return false;
    if (!stream->capture) {
        stream->capture = graph;
        capture->streams.push_back(stream);
    }
    return stream->capture == graph;
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    std::swap(*mode, thread_mode);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
    Stream *stream = stream_of(handle);
    std::lock_guard lock(scheduler_mutex());
    if (stream->capture) return fail(cudaErrorIllegalState);
    stream->capture = new Graph{stream};
    captures.push_back({stream->capture, mode, std::this_thread::get_id(), {stream}});
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph) {
    std::lock_guard lock(scheduler_mutex());
    auto capture = capture_of(stream_of(handle)->capture);
    if (capture == captures.end()) return fail(cudaErrorIllegalState);
    for (Stream *stream : capture->streams) stream->capture = nullptr;
    *graph = capture->invalidated ? nullptr : reinterpret_cast<cudaGraph_t>(capture->graph);
    captures.erase(capture);
    return *graph ? cudaSuccess : fail(cudaErrorStreamCaptureInvalidated);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus *status) {
    std::lock_guard lock(scheduler_mutex());
    auto capture = capture_of(stream_of(handle)->capture);
    if (capture == captures.end()) {
        *status = cudaStreamCaptureStatusNone;
    } else if (capture->invalidated) {
        *status = cudaStreamCaptureStatusInvalidated;
    } else {
        *status = cudaStreamCaptureStatusActive;
    }
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **, const cudaGraphEdgeData **,
                                     size_t *dependencies) {
    Graph *captured = stream_of(handle)->capture;
    if (id) *id = reinterpret_cast<uintptr_t>(captured);
    if (graph) *graph = reinterpret_cast<cudaGraph_t>(captured);
    if (dependencies) *dependencies = 0;
    return cudaStreamIsCapturing(handle, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *, size_t *count) {
    *count = reinterpret_cast<Graph *>(graph)->operations.size();
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long) {
    *executable = reinterpret_cast<cudaGraphExec_t>(graph);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
    replay(*reinterpret_cast<Graph *>(executable), stream_of(handle));
    return cudaSuccess;
}

// Graphs are never freed, so that a graph's address stays the id of its capture.
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

}  // extern "C"
