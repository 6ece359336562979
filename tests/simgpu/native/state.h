// A node's state: the file SIMGPU_STATE, which its ranks, its NVML and machine.py share.
#pragma once
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "clock.h"

constexpr int MAX_GPUS = 8;
constexpr size_t MEMORY_BYTES = 80ul << 30;
constexpr char GPU_NAME[] = "Simulated GPU";

enum Direction { TRANSMIT, RECEIVE };

// Written by machine.py, at any time.
struct Settings {
    double number;
    double gpus;
    double has_nvlink;
    double has_gpm;
    double pcie_bytes_per_second;
    double bus_bytes_per_second;
    double rdma_bytes_per_second;  // 0 on a node with no port.
    double rdma_rated_bytes_per_second;
    double flops[MAX_GPUS];
};

// Whether something was going on at each recent millisecond.
class Activity {
public:
    void note(double from, double to) {
        for (int64_t tick = int64_t(from * 1e3) + 1; tick <= to * 1e3; tick++) {
            slots[tick % TICKS] = tick;
        }
    }

    bool active_at(int64_t tick) const { return slots[tick % TICKS] == tick; }

private:
    static constexpr int TICKS = 1 << 16;
    int64_t slots[TICKS];
};

// One direction of a link. Its users take turns.
class Link {
public:
    // Books the link from `earliest` on, and returns when the last byte will have crossed.
    double reserve(double earliest, size_t bytes, double bytes_per_second) {
        double before = free_at;
        double end;
        do {
            end = std::max(before, earliest) + bytes / bytes_per_second;
        } while (!free_at.compare_exchange_weak(before, end));
        rate = bytes_per_second;
        count(bytes);
        return end;
    }

    void count(size_t bytes) { booked += bytes; }

    uint64_t booked_bytes() const { return booked; }

    // Leaves out what is booked and has yet to cross. It errs low, so it can step back.
    uint64_t crossed_bytes() const {
        double total = booked;
        double to_come = std::max(0.0, free_at - now()) * rate;
        return std::max(0.0, total - to_come);
    }

private:
    std::atomic<double> free_at;
    std::atomic<double> rate;
    std::atomic<uint64_t> booked;
};

struct GpuState {
    Activity computing;
    Activity communicating;
    Link host_link[2];  // By Direction, as the GPU sees it.
    Link bus[2];
    std::atomic<uint64_t> used_bytes;
};

struct NodeState {
    Settings settings;
    Link rdma_port[2];
    std::atomic<uint64_t> rdma_wait_ticks;
    GpuState gpus[MAX_GPUS];
};

inline NodeState *map_node_state() {
    const char *path = getenv("SIMGPU_STATE");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0 || ftruncate(file, sizeof(NodeState))) {
        fputs("simulated GPU: SIMGPU_STATE must name the file of a machine.Node\n", stderr);
        abort();
    }
    void *state = mmap(nullptr, sizeof(NodeState), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return static_cast<NodeState *>(state);
}

inline NodeState &node() {
    static NodeState *state = map_node_state();
    return *state;
}

// All other bytes of a GPU's UUID are 0.
inline unsigned uuid_suffix(int gpu) { return 1 + gpu + 16 * int(node().settings.number); }
