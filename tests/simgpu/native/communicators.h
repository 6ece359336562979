// An NCCL communicator: sockets between each pair of its ranks.
#pragma once
#include <nccl.h>

#include <atomic>

#include "scheduler.h"
#include "transfers.h"

// nccl.h leaves this type to the library.
struct ncclComm {
    int rank;
    int size;
    int gpu;
    std::vector<Peer> peers;  // By rank.
    Sequence sequence;        // As in NCCL, its operations run in the order of their launch.
    std::atomic<ncclResult_t> error{ncclSuccess};

    // Runs the transfers, and returns when they end. If a peer is gone it sets `error`.
    double run(const std::vector<Transfer> &transfers, double start);

    // Sends `mine` to each other rank, and receives theirs into their slots of `all`.
    std::vector<Transfer> with_all(const void *mine, void *all, size_t bytes) const;
};
