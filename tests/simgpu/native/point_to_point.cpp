// NCCL's sends and receives, and the collectives that are made of them. Those of one group run
// side by side. Other collectives in a group are launched at once, one after another.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "communicators.h"
#include "reductions.h"
#include "values.h"

namespace {

// A group's transfers on one stream.
struct Batch {
    std::vector<Transfer> with_others;
    std::vector<Transfer> to_self;
    std::vector<Transfer> from_self;
    std::set<ncclComm_t> communicators;

    double run(double start) const {
        for (size_t i = 0; i < to_self.size(); i++) {
            copy_values(from_self[i].values, to_self[i].values, to_self[i].bytes);
        }
        return (*communicators.begin())->run(with_others, start);
    }
};

thread_local int group_depth = 0;
thread_local std::map<Stream *, Batch> batches;

ncclResult_t add_transfer(bool sends, const void *data, size_t bytes, int other, ncclComm_t comm,
                          cudaStream_t stream) {
    if (other < 0 || other >= comm->size) return ncclInvalidArgument;
    if (!bytes) return ncclSuccess;
    ncclGroupStart();
    Batch &batch = batches[stream_of(stream)];
    batch.communicators.insert(comm);
    Transfer transfer{&comm->peers[other], sends, bytes, const_cast<void *>(data)};
    if (other != comm->rank) {
        batch.with_others.push_back(transfer);
    } else {
        (sends ? batch.to_self : batch.from_self).push_back(transfer);
    }
    return ncclGroupEnd();
}

}  // namespace

extern "C" {

ncclResult_t ncclGroupStart() {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    if (!group_depth) return ncclInvalidUsage;
    if (--group_depth) return ncclSuccess;
    for (const auto &[stream, batch] : std::exchange(batches, {})) {
        if (batch.to_self.size() != batch.from_self.size()) return ncclInvalidUsage;
        Work work = [batch = batch](double start) { return batch.run(start); };
        Operation operation{std::move(work), /*blocks=*/true};
        for (ncclComm_t comm : batch.communicators) operation.sequences.push_back(&comm->sequence);
        launch(stream, std::move(operation));
    }
    return ncclSuccess;
}

ncclResult_t ncclSend(const void *data, size_t count, ncclDataType_t type, int other,
                      ncclComm_t comm, cudaStream_t stream) {
    return add_transfer(true, data, count * element_bytes(type), other, comm, stream);
}

ncclResult_t ncclRecv(void *data, size_t count, ncclDataType_t type, int other, ncclComm_t comm,
                      cudaStream_t stream) {
    return add_transfer(false, data, count * element_bytes(type), other, comm, stream);
}

ncclResult_t ncclAlltoAll(const void *from, void *to, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    ncclGroupStart();
    for (int other = 0; other < comm->size; other++) {
        ncclSend((const char *)from + other * bytes, count, type, other, comm, stream);
        ncclRecv((char *)to + other * bytes, count, type, other, comm, stream);
    }
    return ncclGroupEnd();
}

ncclResult_t ncclGather(const void *from, void *to, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = count * element_bytes(type);
    ncclGroupStart();
    ncclSend(from, count, type, root, comm, stream);
    for (int other = 0; comm->rank == root && other < comm->size; other++) {
        ncclRecv((char *)to + other * bytes, count, type, other, comm, stream);
    }
    return ncclGroupEnd();
}

}  // extern "C"
