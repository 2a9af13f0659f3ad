"""An asynchronous device on a fake clock: a launch returns at once, and the work queues up."""

LAUNCH_NS = 5_000
FLUSH_NS = 400_000


class FakeDevice:
    name = "fake:0"

    def __init__(self):
        self.now = 0  # the host's clock
        self.free_at = {"main": 0, "side": 0}
        self.cached = False

    def clock_ns(self):
        return self.now

    def clock_s(self):
        return self.now / 1e9

    def launch(self, work_ns, stream="main", cold_ns=0):
        self.now += LAUNCH_NS
        work_ns += 0 if self.cached else cold_ns
        self.cached = True
        self.free_at[stream] = max(self.now, self.free_at[stream]) + work_ns

    def loop(self, work_ns, **options):
        def loop(calls):
            for _ in range(calls):
                self.launch(work_ns, **options)

        return loop

    def event(self):
        return FakeEvent(self)

    def record(self, event):
        event.at = max(self.now, self.free_at["main"])

    def synchronize(self):
        self.now = max(self.now, *self.free_at.values())

    def flush_cache(self):
        self.launch(FLUSH_NS)
        self.cached = False


class FakeEvent:
    def __init__(self, device):
        self.device, self.at = device, None

    def synchronize(self):
        self.device.now = max(self.device.now, self.at)

    def elapsed_time(self, end):
        if end.at > self.device.now:
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return (end.at - self.at) / 1e6
