// The counters of the node's RDMA port, as files in the folder SIMGPU_RDMA_PORT.
#pragma once
#include "state.h"

// Brings the files up to date, after `bytes` were booked on the port at `bytes_per_second`.
void update_rdma_counters(Direction direction, size_t bytes, double bytes_per_second);
