#include "scheduler.h"

#include <cmath>
#include <map>
#include <thread>
#include <utility>

#include "devices.h"
#include "state.h"

namespace {

constexpr size_t MAX_PENDING_OPERATIONS = 1024;
// Work is timed no further ahead than this, so that a change of speed takes effect soon.
constexpr double LOOKAHEAD_SECONDS = 0.02;

using Lock = std::unique_lock<std::mutex>;

struct Gpu {
    Stream default_stream;
    Stream gate_stream;
    Mark gate;
};

struct Scheduler {
    std::mutex mutex;
    std::condition_variable progressed;
    std::condition_variable alarm_moved;
    double alarm = INFINITY;
    bool has_alarm_thread = false;
    std::vector<Stream *> used_streams;
    Gpu gpus[MAX_GPUS];

    Scheduler() {
        for (int gpu = 0; gpu < MAX_GPUS; gpu++) {
            gpus[gpu].default_stream.gpu = gpu;
            gpus[gpu].gate_stream.gpu = gpu;
        }
    }
};

// Never destroyed: its threads outlive main().
Scheduler &scheduler = *new Scheduler;

void advance_all();

void advance_at_alarms() {
    Lock lock(scheduler.mutex);
    while (true) {
        double seconds = std::min(scheduler.alarm - now(), 3600.0);
        if (seconds > 0) {
            scheduler.alarm_moved.wait_for(lock, std::chrono::duration<double>(seconds));
        } else {
            scheduler.alarm = INFINITY;
            advance_all();
        }
    }
}

void set_alarm(double time) {
    if (time >= scheduler.alarm) return;
    scheduler.alarm = time;
    if (!std::exchange(scheduler.has_alarm_thread, true)) std::thread(advance_at_alarms).detach();
    scheduler.alarm_moved.notify_one();
}

void finish_first(Stream *stream, double time) {
    stream->clock = time;
    if (Mark &end = stream->queue.front().end) *end = {true, time};
    stream->queue.pop_front();
}

void run_blocking_work(Stream *stream) {
    Lock lock(scheduler.mutex);
    while (true) {
        stream->handed_over.wait(lock, [stream] { return stream->thread_busy; });
        Work work = std::move(stream->queue.front().work);
        double start = stream->clock;
        lock.unlock();
        sleep_until(start);
        double end = work(start);
        lock.lock();
        finish_first(stream, end);
        stream->thread_busy = false;
        advance_all();
    }
}

void hand_over(Stream *stream) {
    stream->thread_busy = true;
    if (!std::exchange(stream->has_thread, true)) std::thread(run_blocking_work, stream).detach();
    stream->handed_over.notify_one();
}

// Times the stream's first operation if it can, and says whether it did.
bool advance(Stream *stream) {
    if (stream->queue.empty() || stream->thread_busy) return false;
    Operation &operation = stream->queue.front();
    double start = std::max(stream->clock, operation.launched);
    for (const Mark &mark : operation.after) {
        if (!mark->known) return false;
        start = std::max(start, mark->time);
    }
    if (operation.blocks) {
        stream->clock = start;
        hand_over(stream);
        return false;
    }
    if (operation.work && start > now() + LOOKAHEAD_SECONDS) {
        set_alarm(start - LOOKAHEAD_SECONDS / 2);
        return false;
    }
    finish_first(stream, operation.work ? operation.work(start) : start);
    return true;
}

void advance_all() {
    for (bool moved = true; std::exchange(moved, false);) {
        for (Stream *stream : scheduler.used_streams) {
            while (advance(stream)) moved = true;
        }
    }
    scheduler.progressed.notify_all();
}

Mark end_of(Operation &operation) {
    if (!operation.end) operation.end = std::make_shared<Completion>();
    return operation.end;
}

// The end of what is queued now. It adds no operation.
Mark end_of(Stream *stream) {
    if (!stream->queue.empty()) return end_of(stream->queue.back());
    return std::make_shared<Completion>(Completion{true, stream->clock});
}

void enqueue(Stream *stream, Operation operation) {
    if (!std::exchange(stream->used, true)) scheduler.used_streams.push_back(stream);
    if (const Mark &gate = scheduler.gpus[stream->gpu].gate; gate != stream->gate) {
        stream->gate = gate;
        operation.after.push_back(gate);
    }
    for (Sequence *sequence : operation.sequences) {
        if (sequence->last) operation.after.push_back(sequence->last);
        sequence->last = end_of(operation);
    }
    operation.launched = now();
    stream->queue.push_back(std::move(operation));
    if (stream->queue.size() == 1) advance(stream);
}

void wait_for_room(Lock &lock, Stream *stream) {
    auto has_room = [stream] { return stream->queue.size() < MAX_PENDING_OPERATIONS; };
    scheduler.progressed.wait(lock, has_room);
}

std::vector<Mark> ends_of_streams(int gpu) {
    std::vector<Mark> ends;
    for (Stream *stream : scheduler.used_streams) {
        if (stream->gpu == gpu) ends.push_back(end_of(stream));
    }
    return ends;
}

}  // namespace

std::mutex &scheduler_mutex() { return scheduler.mutex; }

Stream *stream_of(cudaStream_t handle) {
    bool is_default = !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
    if (is_default) return &scheduler.gpus[current_gpu()].default_stream;
    return reinterpret_cast<Stream *>(handle);
}

void launch(Stream *stream, Operation operation) {
    Lock lock(scheduler.mutex);
    if (stream->capture) {
        stream->capture->operations.emplace_back(stream, std::move(operation));
        return;
    }
    wait_for_room(lock, stream);
    enqueue(stream, std::move(operation));
}

void replay(const Graph &graph, Stream *stream) {
    Lock lock(scheduler.mutex);
    wait_for_room(lock, stream);
    std::map<Mark, Mark> fresh_marks;
    for (auto [captured_on, operation] : graph.operations) {
        for (Mark &mark : operation.after) mark = fresh_marks.at(mark);
        if (Mark captured = std::exchange(operation.end, nullptr)) {
            fresh_marks[captured] = end_of(operation);
        }
        enqueue(captured_on == graph.origin ? stream : captured_on, std::move(operation));
    }
}

Mark record(Stream *stream) {
    Operation operation;
    Mark mark = end_of(operation);
    launch(stream, std::move(operation));
    return mark;
}

void drain_hardware_queue(int gpu) {
    Lock lock(scheduler.mutex);
    Operation operation;
    operation.after = ends_of_streams(gpu);
    Mark gate = end_of(operation);
    enqueue(&scheduler.gpus[gpu].gate_stream, std::move(operation));
    scheduler.gpus[gpu].gate = gate;
}

bool is_reached(const Mark &mark) {
    Lock lock(scheduler.mutex);
    if (scheduler.alarm < now()) advance_all();
    return mark->known && mark->time <= now();
}

bool is_idle(Stream *stream) {
    Lock lock(scheduler.mutex);
    if (scheduler.alarm < now()) advance_all();
    return stream->queue.empty() && stream->clock <= now();
}

void wait_for(const Mark &mark) {
    Lock lock(scheduler.mutex);
    scheduler.progressed.wait(lock, [&mark] { return mark->known; });
    lock.unlock();
    sleep_until(mark->time);
}

void wait_for(const Sequence &sequence) {
    Lock lock(scheduler.mutex);
    Mark last = sequence.last;
    lock.unlock();
    if (last) wait_for(last);
}

void wait_for_gpu(int gpu) {
    Lock lock(scheduler.mutex);
    std::vector<Mark> ends = ends_of_streams(gpu);
    lock.unlock();
    for (const Mark &end : ends) wait_for(end);
}
