// The runtime's calls on streams and events.
#include <atomic>
#include <cstring>

#include "clock.h"
#include "devices.h"
#include "graphs.h"

namespace {

struct Event {
    bool timed;
    Mark mark;                 // Null until it is recorded.
    Graph *capture = nullptr;  // Set if it was last recorded in a capture.
};

std::atomic<int> timing_events;
std::atomic<int> synchronizations;

// A copy, because another thread may record the event again.
Event read_event(cudaEvent_t handle) {
    std::lock_guard lock(scheduler_mutex());
    return *reinterpret_cast<Event *>(handle);
}

cudaError_t check_readable(const Event &event) {
    if (cudaError_t error = check_not_capturing()) return error;
    return event.capture ? fail(cudaErrorCapturedEvent) : cudaSuccess;
}

bool has_single_hardware_queue() {
    static const char *connections = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
    static const bool single = connections && strcmp(connections, "1") == 0;
    return single;
}

cudaError_t call_on_host(cudaStream_t stream, std::function<void()> function) {
    Work work = [function](double) {
        function();
        return now();
    };
    launch(stream_of(stream), {work, /*blocks=*/true});
    return cudaSuccess;
}

}  // namespace

extern "C" {

// For tests, through ctypes.CDLL(None): what this process has asked for so far.
int simgpu_timing_events() { return timing_events; }

int simgpu_synchronizations() { return synchronizations; }

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -3;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *handle, unsigned, int priority) {
    *handle = reinterpret_cast<cudaStream_t>(new Stream{current_gpu(), priority});
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *handle, unsigned flags) {
    return cudaStreamCreateWithPriority(handle, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t *handle) { return cudaStreamCreateWithFlags(handle, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamGetPriority(cudaStream_t handle, int *priority) {
    *priority = stream_of(handle)->priority;
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
    if (cudaError_t error = check_not_capturing(stream_of(handle))) return error;
    return is_idle(stream_of(handle)) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    if (cudaError_t error = check_not_capturing(stream_of(handle))) return error;
    synchronizations++;
    wait_for(record(stream_of(handle)));
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
    if (cudaError_t error = check_not_capturing()) return error;
    synchronizations++;
    wait_for_gpu(current_gpu());
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event_handle, unsigned) {
    Stream *stream = stream_of(handle);
    Event event = read_event(event_handle);
    // A graph holds only the dependencies within its own capture.
    bool applies = event.capture ? join_capture(stream, event.capture) : !stream->capture;
    if (event.mark && applies) {
        Operation operation;
        operation.after = {event.mark};
        launch(stream, std::move(operation));
    }
    return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
    return call_on_host(stream, [=] { function(argument); });
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback,
                                  void *argument, unsigned) {
    return call_on_host(stream, [=] { callback(stream, cudaSuccess, argument); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *handle, unsigned flags) {
    *handle = reinterpret_cast<cudaEvent_t>(new Event{!(flags & cudaEventDisableTiming)});
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *handle) { return cudaEventCreateWithFlags(handle, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
    delete reinterpret_cast<Event *>(handle);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream_handle) {
    Stream *stream = stream_of(stream_handle);
    Event *event = reinterpret_cast<Event *>(handle);
    Mark mark = record(stream);
    if (event->timed) {
        timing_events++;
        if (has_single_hardware_queue() && !stream->capture) drain_hardware_queue(stream->gpu);
    }
    std::lock_guard lock(scheduler_mutex());
    event->mark = mark;
    event->capture = stream->capture;
    return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream, unsigned) {
    return cudaEventRecord(handle, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
    Event event = read_event(handle);
    if (cudaError_t error = check_readable(event)) return error;
    return !event.mark || is_reached(event.mark) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
    Event event = read_event(handle);
    if (cudaError_t error = check_readable(event)) return error;
    synchronizations++;
    if (event.mark) wait_for(event.mark);
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t first, cudaEvent_t second) {
    Event events[] = {read_event(first), read_event(second)};
    for (const Event &event : events) {
        if (cudaError_t error = check_readable(event)) return error;
        if (!event.timed || !event.mark) return fail(cudaErrorInvalidResourceHandle);
        if (!is_reached(event.mark)) return cudaErrorNotReady;
    }
    *milliseconds = 1e3 * (events[1].mark->time - events[0].mark->time);
    return cudaSuccess;
}

}  // extern "C"
