// Device memory, which is host memory, pinned memory, and copies.
#include <map>
#include <optional>
#include <string>

#include "devices.h"
#include "graphs.h"
#include "state.h"
#include "values.h"

namespace {

constexpr double DEVICE_BYTES_PER_SECOND = 1e12;

struct Region {
    size_t bytes;
    cudaMemoryType type;
    int device;
    int gpu;
};

std::mutex regions_mutex;
auto &regions = *new std::map<const char *, Region>;
size_t used_bytes[MAX_GPUS];  // By this process, which is taken to be its GPU's only one.

void add_region(void *start, size_t bytes, cudaMemoryType type) {
    int gpu = current_gpu();
    std::lock_guard lock(regions_mutex);
    regions[static_cast<char *>(start)] = {bytes, type, current_device(), gpu};
    if (type == cudaMemoryTypeDevice) {
        used_bytes[gpu] += bytes;
        node().gpus[gpu].used_bytes = used_bytes[gpu];
    }
}

std::optional<Region> remove_region(void *start) {
    std::lock_guard lock(regions_mutex);
    auto entry = regions.extract(static_cast<char *>(start));
    if (!entry) return std::nullopt;
    Region region = entry.mapped();
    if (region.type == cudaMemoryTypeDevice) {
        used_bytes[region.gpu] -= region.bytes;
        node().gpus[region.gpu].used_bytes = used_bytes[region.gpu];
    }
    return region;
}

Region region_of(const void *pointer) {
    auto *address = static_cast<const char *>(pointer);
    std::lock_guard lock(regions_mutex);
    if (auto next = regions.upper_bound(address); next != regions.begin()) {
        auto &[start, region] = *std::prev(next);
        if (address < start + region.bytes) return region;
    }
    return {0, cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
}

cudaError_t allocate(void **memory, size_t bytes, cudaMemoryType type) {
    *memory = nullptr;
    if (!bytes) return cudaSuccess;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapped == MAP_FAILED) return fail(cudaErrorMemoryAllocation);
    madvise(mapped, bytes, MADV_NOHUGEPAGE);  // Or one small copy would cost 2 MB.
    add_region(mapped, bytes, type);
    *memory = mapped;
    return cudaSuccess;
}

cudaError_t release(void *memory) {
    if (!memory) return cudaSuccess;
    std::optional<Region> region = remove_region(memory);
    if (!region) return fail(cudaErrorInvalidValue);
    wait_for_gpu(region->gpu);
    munmap(memory, region->bytes);
    return cudaSuccess;
}

void copy_on_device(Stream *stream, void *to, const void *from, size_t bytes) {
    Work work = [=](double start) {
        copy_values(to, from, bytes);
        return start + bytes / DEVICE_BYTES_PER_SECOND;
    };
    launch(stream, {std::move(work)});
}

// Copy engines do this, so it is no kernel and does not count as utilization.
void copy_over_pcie(Stream *stream, Direction direction, size_t bytes, std::function<void()> copy) {
    Link *link = &node().gpus[stream->gpu].host_link[direction];
    Work work = [=](double start) {
        copy();
        return link->reserve(start, bytes, node().settings.pcie_bytes_per_second);
    };
    launch(stream, {std::move(work)});
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void **memory, size_t bytes) {
    if (used_bytes[current_gpu()] + bytes > MEMORY_BYTES) return fail(cudaErrorMemoryAllocation);
    return allocate(memory, bytes, cudaMemoryTypeDevice);
}

cudaError_t cudaFree(void *memory) { return release(memory); }

cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned) {
    return allocate(memory, bytes, cudaMemoryTypeHost);
}

cudaError_t cudaMallocHost(void **memory, size_t bytes) { return cudaHostAlloc(memory, bytes, 0); }

cudaError_t cudaFreeHost(void *memory) { return release(memory); }

cudaError_t cudaHostRegister(void *memory, size_t bytes, unsigned) {
    add_region(memory, bytes, cudaMemoryTypeHost);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *memory) {
    return remove_region(memory) ? cudaSuccess : fail(cudaErrorHostMemoryNotRegistered);
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    *total = MEMORY_BYTES;
    *free = MEMORY_BYTES - used_bytes[current_gpu()];
    return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
    Region region = region_of(pointer);
    void *address = const_cast<void *>(pointer);
    *attributes = {};
    attributes->type = region.type;
    attributes->device = region.device;
    if (region.type != cudaMemoryTypeUnregistered) attributes->devicePointer = address;
    if (region.type != cudaMemoryTypeDevice) attributes->hostPointer = address;
    return cudaSuccess;
}

// The kind of copy is told from the addresses, as under unified addressing.
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t handle) {
    Stream *stream = stream_of(handle);
    cudaMemoryType source = region_of(from).type;
    cudaMemoryType target = region_of(to).type;
    bool pageable = source == cudaMemoryTypeUnregistered || target == cudaMemoryTypeUnregistered;
    Direction direction = target == cudaMemoryTypeDevice ? RECEIVE : TRANSMIT;
    if (source == cudaMemoryTypeDevice && target == cudaMemoryTypeDevice) {
        copy_on_device(stream, to, from, bytes);
    } else if (pageable && direction == RECEIVE && has_values(bytes)) {
        // The driver stages a small upload, and returns at once.
        std::string staged(static_cast<const char *>(from), bytes);
        copy_over_pcie(stream, direction, bytes, [=] { copy_values(to, staged.data(), bytes); });
    } else {
        copy_over_pcie(stream, direction, bytes, [=] { copy_values(to, from, bytes); });
        if (pageable && !stream->capture) wait_for(record(stream));
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind kind) {
    if (cudaError_t error = check_not_capturing()) return error;
    cudaMemcpyAsync(to, from, bytes, kind, nullptr);
    return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemcpyPeerAsync(void *to, int, const void *from, int, size_t bytes,
                                cudaStream_t stream) {
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t bytes, cudaStream_t stream) {
    Work work = [=](double start) {
        if (has_values(bytes)) memset(to, value, bytes);
        return start + bytes / DEVICE_BYTES_PER_SECOND;
    };
    launch(stream_of(stream), {std::move(work)});
    return cudaSuccess;
}

cudaError_t cudaMemset(void *to, int value, size_t bytes) {
    return cudaMemsetAsync(to, value, bytes, nullptr);
}

}  // extern "C"
