// Works out when each operation of each stream starts and ends.
//
// A stream is a queue with a clock. An operation is timed as soon as all that it follows has been,
// slightly ahead of real time and by whichever thread is there. So a launch wakes no thread, and a
// late thread does not stretch the GPU's time.
#pragma once
#include <cuda_runtime_api.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

// The end of an operation. Once `known`, `time` may still lie in the future.
struct Completion {
    bool known = false;
    double time = 0;
};
using Mark = std::shared_ptr<Completion>;

// Operations that share a Sequence run one at a time and in order, whatever their streams.
struct Sequence {
    Mark last;
};

// Takes the time of its start, and returns that of its end.
using Work = std::function<double(double)>;

struct Operation {
    Work work;
    bool blocks = false;  // The work waits in real time, so it needs the stream's own thread.
    std::vector<Mark> after;
    std::vector<Sequence *> sequences;
    Mark end;
    double launched = 0;
};

struct Graph;

struct Stream {
    int gpu;
    int priority = 0;
    Graph *capture = nullptr;
    std::deque<Operation> queue;
    double clock = 0;
    Mark gate;  // The last gate of the hardware queue that this stream has been put behind.
    bool used = false;
    bool has_thread = false;
    bool thread_busy = false;
    std::condition_variable handed_over;
};

struct Graph {
    Stream *origin;
    std::vector<std::pair<Stream *, Operation>> operations;
};

// Guards all streams, marks and graphs. The functions that follow take it themselves.
std::mutex &scheduler_mutex();

Stream *stream_of(cudaStream_t handle);

// Queues the operation, or adds it to the stream's capture. Blocks while the queue is full.
void launch(Stream *stream, Operation operation);

void replay(const Graph &graph, Stream *stream);

// Marks the end of all that the stream has been given so far.
Mark record(Stream *stream);

// Holds back later launches on every stream of the GPU, until all earlier ones are done.
void drain_hardware_queue(int gpu);

bool is_reached(const Mark &mark);
bool is_idle(Stream *stream);
void wait_for(const Mark &mark);
void wait_for(const Sequence &sequence);
void wait_for_gpu(int gpu);
