// Moves bytes between two ranks.
#pragma once
#include <cstddef>
#include <optional>
#include <vector>

// Over TCP the bytes really travel. On the bus and on RDMA they take modelled time, and a Unix
// socket carries only times and the values of small transfers.
enum class Route { TCP, BUS, RDMA };

struct Peer {
    Route route = Route::BUS;
    int outgoing = -1;  // A socket for the transfers in each direction.
    int incoming = -1;
};

// A small transfer carries `values`, and leaves at once. A large one waits for its receiver.
struct Transfer {
    const Peer *peer;
    bool sends;
    size_t bytes;
    void *values = nullptr;
};

// Runs the transfers side by side from `start`; those with one peer and direction go in order.
// Returns when they end, which may be a little ahead of real time, or nothing if a peer is gone.
std::optional<double> run_transfers(int gpu, const std::vector<Transfer> &transfers, double start);
