#include "transfers.h"

#include <poll.h>
#include <sys/socket.h>

#include <deque>
#include <map>

#include "rdma.h"
#include "state.h"
#include "values.h"

namespace {

constexpr double LATENCY_SECONDS = 10e-6;  // Of the bus and of RDMA.
constexpr double SLICE_SECONDS = 2e-3;     // Transfers that share a link take turns this long.
constexpr double MAX_POLL_SECONDS = 0.01;  // So that NVML sees a rank that waits as busy.

char filler[256 << 10];

// What the two ends of a transfer tell each other.
struct Report {
    double clock;
    double bytes_per_second;
};

// One end of a transfer under way.
class Flow {
public:
    Flow(int gpu, Transfer transfer) : gpu(node().gpus[gpu]), transfer(transfer) {}

    double clock = 0;
    bool failed = false;

    int socket() const {
        return transfer.sends ? transfer.peer->outgoing : transfer.peer->incoming;
    }

    bool done() const { return stage == DONE; }

    // True if it waits for its clock, and not for its socket.
    bool pacing() const { return stage == PACING; }

    pollfd awaited() const {
        bool writes = transfer.sends && (stage == MESSAGE || stage == STREAMING);
        return {pacing() ? -1 : socket(), short(writes ? POLLOUT : POLLIN), 0};
    }

    void begin(double start) {
        clock = start;
        if (has_values(transfer.bytes)) {
            begin_message();
        } else {
            left = transfer.bytes;
            send_report();
            stage = OPENING;
        }
    }

    void proceed() {
        switch (stage) {
        case MESSAGE: return move_message();
        case OPENING: return open();
        case STREAMING: return stream();
        case PACING: return pace();
        case CLOSING: return close();
        case DONE: return;
        }
    }

private:
    // Small: MESSAGE. Large on TCP: OPENING, STREAMING. Otherwise: OPENING, PACING, CLOSING.
    enum { MESSAGE, OPENING, STREAMING, PACING, CLOSING, DONE } stage = DONE;
    GpuState &gpu;
    Transfer transfer;
    size_t left = 0;
    Report peer_report{};
    std::vector<char> message;

    Route route() const { return transfer.peer->route; }

    Direction direction() const { return transfer.sends ? TRANSMIT : RECEIVE; }

    Link &link() const { return (route() == Route::BUS ? gpu.bus : node().rdma_port)[direction()]; }

    double own_rate() const {
        const Settings &speeds = node().settings;
        return route() == Route::BUS ? speeds.bus_bytes_per_second : speeds.rdma_bytes_per_second;
    }

    // What leaves the node crosses the GPU's PCIe link on its way.
    void count(size_t bytes, double bytes_per_second) {
        if (route() != Route::BUS) gpu.host_link[direction()].count(bytes);
        if (route() == Route::RDMA) update_rdma_counters(direction(), bytes, bytes_per_second);
    }

    void finish() {
        clock = route() == Route::TCP ? now() : clock + LATENCY_SECONDS;
        stage = DONE;
    }

    // Sends or receives what the socket takes now, and returns how much that was.
    size_t move(char *data, size_t bytes, int receive_flags = 0) {
        ssize_t moved = transfer.sends ? send(socket(), data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                                       : recv(socket(), data, bytes, MSG_DONTWAIT | receive_flags);
        failed = moved == 0 || (moved < 0 && errno != EAGAIN && errno != EINTR);
        moved = std::max<ssize_t>(moved, 0);
        left -= moved;
        return moved;
    }

    void send_report() {
        Report report{clock, own_rate()};
        failed = send(socket(), &report, sizeof report, MSG_NOSIGNAL) != sizeof report;
    }

    void receive_report() {
        ssize_t received = recv(socket(), &peer_report, sizeof peer_report, MSG_WAITALL);
        failed = received != sizeof peer_report;
        clock = std::max(clock, peer_report.clock);
    }

    // A message is the time of its arrival, and then the values.
    void begin_message() {
        stage = MESSAGE;
        left = sizeof clock + transfer.bytes;
        message.resize(left);
        if (!transfer.sends) return;
        if (route() != Route::TCP && transfer.bytes) {
            clock = link().reserve(clock, transfer.bytes, own_rate());
        }
        memcpy(message.data(), &clock, sizeof clock);
        copy_values(message.data() + sizeof clock, transfer.values, transfer.bytes);
    }

    void move_message() {
        move(message.data() + message.size() - left, left);
        if (left) return;
        if (!transfer.sends) {
            double arrival;
            memcpy(&arrival, message.data(), sizeof arrival);
            copy_values(transfer.values, message.data() + sizeof arrival, transfer.bytes);
            clock = std::max(clock, arrival);
            if (route() != Route::TCP) link().count(transfer.bytes);
        }
        if (transfer.bytes) count(transfer.bytes, own_rate());
        finish();
    }

    void open() {
        receive_report();
        stage = route() == Route::TCP ? STREAMING : PACING;
    }

    void stream() {
        count(move(filler, std::min(left, sizeof filler), MSG_TRUNC), 0);
        if (!left) finish();
    }

    void pace() {
        if (clock > now()) return;
        double rate = std::min(own_rate(), peer_report.bytes_per_second);
        size_t bytes = std::min(left, size_t(rate * SLICE_SECONDS) + 1);
        clock = std::max(link().reserve(clock, bytes, own_rate()), clock + bytes / rate);
        count(bytes, rate);
        left -= bytes;
        if (left) return;
        send_report();
        stage = CLOSING;
    }

    void close() {
        receive_report();
        finish();
    }
};

// The flows of each socket. Only the first of each is under way.
using Queues = std::map<int, std::deque<Flow>>;

std::vector<pollfd> wait_for_any(const Queues &queues) {
    std::vector<pollfd> sockets;
    double seconds = MAX_POLL_SECONDS;
    for (const auto &[socket, flows] : queues) {
        sockets.push_back(flows.front().awaited());
        if (flows.front().pacing()) seconds = std::min(seconds, flows.front().clock - now());
    }
    timespec timeout = to_timespec(std::max(seconds, 0.0));
    ppoll(sockets.data(), sockets.size(), &timeout, nullptr);
    return sockets;
}

}  // namespace

std::optional<double> run_transfers(int gpu, const std::vector<Transfer> &transfers, double start) {
    Queues queues;
    for (const Transfer &transfer : transfers) {
        Flow flow(gpu, transfer);
        queues[flow.socket()].push_back(flow);
    }
    for (auto &[socket, flows] : queues) flows.front().begin(start);
    Activity &activity = node().gpus[gpu].communicating;
    double end = start;
    double noted = start;
    while (!queues.empty()) {
        // Real time may be past the end of a modelled transfer, so only a long wait is noted here.
        if (double past = now() - MAX_POLL_SECONDS; past > noted) {
            activity.note(noted, past);
            noted = past;
        }
        auto queue = queues.begin();
        for (const pollfd &polled : wait_for_any(queues)) {
            std::deque<Flow> &flows = queue->second;
            if (polled.revents || flows.front().pacing()) flows.front().proceed();
            if (flows.front().failed) return std::nullopt;
            if (flows.front().done()) {
                double clock = flows.front().clock;
                end = std::max(end, clock);
                flows.pop_front();
                if (!flows.empty()) flows.front().begin(clock);
            }
            queue = flows.empty() ? queues.erase(queue) : std::next(queue);
        }
    }
    activity.note(noted, end);
    return end;
}
