// NCCL's collectives. A small one sends its values straight to the ranks that need them.
// A large one moves no values, and puts on each link what a ring in rank order would.
#include "communicators.h"
#include "reductions.h"
#include "values.h"

namespace {

constexpr int EVERY_RANK = -1;

ncclResult_t launch_collective(ncclComm_t comm, cudaStream_t stream, Work work) {
    Operation operation{std::move(work), /*blocks=*/true};
    operation.sequences = {&comm->sequence};
    launch(stream_of(stream), std::move(operation));
    return ncclSuccess;
}

// Passes `bytes` to the next rank and takes as many from the one before. If `first` is a rank, the
// ring is a chain that starts there.
ncclResult_t launch_ring(ncclComm_t comm, cudaStream_t stream, size_t bytes,
                         int first = EVERY_RANK) {
    int next = (comm->rank + 1) % comm->size;
    int previous = (comm->rank + comm->size - 1) % comm->size;
    std::vector<Transfer> ring;
    if (comm->size > 1 && next != first) ring.push_back({&comm->peers[next], true, bytes});
    if (comm->size > 1 && comm->rank != first) {
        ring.push_back({&comm->peers[previous], false, bytes});
    }
    // A real ring moves at the pace of its last rank and its slowest link, however far away.
    std::vector<Transfer> barrier;
    if (comm->size > 2) barrier = comm->with_all(nullptr, nullptr, 0);
    return launch_collective(comm, stream, [=](double start) {
        double all_ready = comm->run(barrier, start);
        double passed = comm->run(ring, all_ready);
        return comm->run(barrier, passed);
    });
}

// Reduces `bytes` into `to`, on `root` or on every rank. The values that are meant for rank r lie
// r strides into `from`.
ncclResult_t launch_small_reduction(ncclComm_t comm, cudaStream_t stream, Reduction reduction,
                                    const void *from, size_t stride, void *to, size_t bytes,
                                    int root = EVERY_RANK) {
    return launch_collective(comm, stream, [=](double start) {
        std::vector<char> mine = reduction.contribution(from, bytes + (comm->size - 1) * stride);
        std::vector<char> all(comm->size * bytes);
        bool receives = root == EVERY_RANK || root == comm->rank;
        std::vector<Transfer> transfers;
        for (int other = 0; other < comm->size; other++) {
            char *part = mine.data() + other * stride;
            char *slot = all.data() + other * bytes;
            if (other == comm->rank) {
                copy_values(slot, part, bytes);
                continue;
            }
            const Peer *peer = &comm->peers[other];
            if (root == EVERY_RANK || root == other) transfers.push_back({peer, true, bytes, part});
            if (receives) transfers.push_back({peer, false, bytes, slot});
        }
        double end = comm->run(transfers, start);
        if (receives) reduction.combine(all, comm->size, to);
        return end;
    });
}

}  // namespace

extern "C" {

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    if (has_values(bytes)) {
        return launch_small_reduction(comm, stream, {operation, type}, from, 0, to, bytes);
    }
    return launch_ring(comm, stream, 2 * (comm->size - 1) * bytes / comm->size);
}

ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    if (!has_values(bytes)) return launch_ring(comm, stream, (comm->size - 1) * bytes);
    return launch_small_reduction(comm, stream, {operation, type}, from, bytes, to, bytes);
}

ncclResult_t ncclReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                        ncclRedOp_t operation, int root, ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    if (!has_values(bytes)) return launch_ring(comm, stream, bytes, (root + 1) % comm->size);
    return launch_small_reduction(comm, stream, {operation, type}, from, 0, to, bytes, root);
}

ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    if (!has_values(bytes)) return launch_ring(comm, stream, (comm->size - 1) * bytes);
    return launch_collective(comm, stream, [=](double start) {
        copy_values((char *)to + comm->rank * bytes, from, bytes);
        return comm->run(comm->with_all(from, to, bytes), start);
    });
}

ncclResult_t ncclBroadcast(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    if (!has_values(bytes)) return launch_ring(comm, stream, bytes, root);
    return launch_collective(comm, stream, [=](double start) {
        if (comm->rank != root) return comm->run({{&comm->peers[root], false, bytes, to}}, start);
        copy_values(to, from, bytes);
        std::vector<Transfer> transfers;
        for (int other = 0; other < comm->size; other++) {
            if (other != root) transfers.push_back({&comm->peers[other], true, bytes, to});
        }
        return comm->run(transfers, start);
    });
}

ncclResult_t ncclBcast(void *data, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    return ncclBroadcast(data, data, count, type, root, comm, stream);
}

}  // extern "C"
