"""A stand-in for a CUDA device, with a clock that moves only when work is launched on it.

It raises on whatever the probe must never do. The probe would turn that into a warning.
"""

import os
from types import SimpleNamespace

UUID = "0b9f3c1e-7a52-4d68-9c04-5e1f2a3b4c5d"


class Stream:
    def __init__(self, device):
        self._device = device
        self.launched = 0.0  # When all that has been launched will be done, in seconds.
        self.reached = 0.0

    def query(self):
        self._device.forbid_capture()
        return self.reached >= self.launched

    def synchronize(self):
        raise AssertionError("a stream was synchronized")


class Event:
    def __init__(self, device, enable_timing):
        assert enable_timing
        self._device = device
        self._pid = os.getpid()
        device.events_made += 1

    def __del__(self):
        assert os.getpid() == self._pid, "an event was freed in a forked child"

    def record(self, stream):
        self._device.forbid_capture()
        self._stream, self._time = stream, stream.launched

    def query(self):
        self._device.forbid_capture()
        return self._stream.reached >= self._time

    def elapsed_time(self, later):
        assert self.query(), "an unfinished event was read"
        assert later.query(), "an unfinished event was read"
        return (later._time - self._time) * 1e3

    def synchronize(self):
        raise AssertionError("an event was synchronized")


class Device:
    def __init__(self):
        self.stream = Stream(self)
        self.capturing = False
        self.events_made = 0

    def replace(self, cuda):
        """Takes the place of the functions in `torch.cuda`."""
        cuda.Event = lambda enable_timing=False: Event(self, enable_timing)
        cuda.current_stream = lambda device=None: self.stream
        cuda.is_current_stream_capturing = lambda: self.capturing
        cuda.get_device_properties = lambda device: SimpleNamespace(uuid=UUID)
        cuda.synchronize = lambda device=None: self.stream.synchronize()
        return self

    def launch(self, seconds):
        self.stream.launched += seconds

    def catch_up(self):
        self.stream.reached = self.stream.launched

    def forbid_capture(self):
        assert not self.capturing, "the device was touched during a graph capture"
