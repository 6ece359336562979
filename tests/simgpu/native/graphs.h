// What a graph capture means for other calls.
#pragma once
#include "scheduler.h"

// For calls that ask about the GPU's progress or wait for it. Fails, and invalidates the capture,
// if one is under way that forbids them to this thread, or if `stream` is being captured.
cudaError_t check_not_capturing(Stream *stream = nullptr);

// Adds the stream to the graph's capture. False if that has ended.
bool join_capture(Stream *stream, Graph *graph);
