"""Every number that a verdict turns on, each with its reason."""

# Steps

FEWEST_STEPS = 3  # Fewer cannot show what is typical.
STEPS_FOR_MEDIUM = 5  # Below this, one odd step decides the shares.
STEPS_FOR_HIGH = 10
WARM_UP_STEPS = 10  # Compilers and autotuners are done by then.
WARM_UP_SLOWDOWN = 2.0  # Steady steps vary by far less than this.
RANK_COVERAGE = 0.5  # A rank with under this share of the steps would cost the others theirs.

# Shares

CLEAR_LEAD = 0.2  # The same work varies by about this much from run to run.
CLOSE_CALL = 0.08
WORTH_FIXING = 0.15  # A second resource with this share is reported beside the first.
EXPLAINS = 0.5  # A witness explains a wait when it accounts for at least half of it.
PROTOCOL_OVERHEAD = 1.25  # A transfer outlasts its wire time: it also copies, sums and ramps up.

# Ranks

STRAGGLER_LAG = 0.15  # Of the step. Equal ranks on equal hosts differ by less.
STRAGGLER_CONSTANCY = 0.8  # Of the steps. Ranks that take turns reach a half at most.

# Links

RESOLVED_BYTES = 0.4  # A sustained rate stands for a link if it carried this share of the bytes.
NEAR_RATED_SPEED = 0.7  # Headers and collectives' pauses take the rest.
SOME_BYTES_PER_STEP = 4096  # Less is heartbeats and logs.
SOME_BYTES_PER_SECOND = 50_000
UNTIMED_TRAFFIC = 2.5  # An all-reduce sends at most twice its payload, and headers add a little.
CPU_HOP_SECONDS = 150e-6  # What a library such as gloo spends on a hop, however short the wire.
GPU_HOP_SECONDS = 10e-6
LOSSY = 0.005  # Of segments. Healthy data-centre links resend far fewer.
# PCIe 3.0 x4 through host memory does better, and so does a single first-generation NVLink.
SLOWEST_BYTES_PER_SECOND = {"pcie": 1e9, "nvlink": 15e9}
SLOWEST_COPY = 0.35  # Of a PCIe link's rate. Copies from pageable memory reach about this.
VARIES = 0.1  # Below this relative spread, a regression would fit noise.
FEWEST_POINTS = 5  # For a correlation.

# Devices

BUSY_POWER = 0.6  # Of the limit. Spinning in NCCL draws a third or less.
IDLE_POWER = 0.3
BUSY_SMS = 0.6  # NCCL occupies a few SMs; real kernels occupy most of them.
IDLE_SMS = 0.15
THROTTLED_TIME = 0.25  # Brief throttling is routine.
THROTTLED_CLOCK = 0.85  # Of the highest clock. Healthy cards at full load stay near it.
CROWDED = 1.5  # Threads for each core. Beyond this they mostly wait for each other.
SOME_CPU = 0.25  # A loader this busy, with no storage in sight, is held up by its own work.
LIMITER_BURST_SECONDS = 0.1  # Linux's I/O throttle grants its rate in slices of this length.

# Counters alone

FEWEST_SECONDS = 5  # Less is start-up, or too few samples.
GPU_IN_USE = 0.03  # Monitoring alone leaves utilization at 0.
NEARLY_ALWAYS = 0.8  # What is left is too little for anything else to be the largest share.
SELDOM = 0.25
UNBROKEN = 0.9  # A loader that reads for this share of the time never gets ahead of the steps.
POLLING_IN_KERNEL = 0.7  # Of the time that Open MPI waits on TCP. Arithmetic spends a few percent.
SLOWEST_LINK = 10e6 / 8  # In bytes a second. A wait with less traffic is for something else.

# Stated facts

SAMPLES_A_STEP = 8  # With fewer, a short fast burst averages into a long slow one.
RATE_TOLERANCE = 1.1  # Rates are rounded, and jumbo frames carry more than the usual payload.

# Predictions

NOTICEABLE = 0.05  # Of the step. Less is lost among the differences between identical runs.
WORTH_MAKING = 1.1  # A smaller speed-up is hard to see, let alone worth a day.
SCALING_DOUBT = 0.1  # Of a change's effect: fixed costs stay, and caches and queues shift.
COMPUTE_DOUBT = 0.1  # Of the compute, which varies between runs more than within one.
WIRE_DOUBT = 0.9  # Idle moments inside a burst make the time on the wire look longer.
UNEXPLAINED_TO_PREDICT = 0.3  # With more, the part that a change might affect is unknown.
NOISE_BLOCKS = 4  # A run's own quarters stand for identical runs.

# Rhythm

FEWEST_BEATS = 6  # Fewer equal pieces of traffic can come about by chance.
SAME_BYTES = 0.1  # Headers, acknowledgements and resent segments vary by a few percent.
CLEAR_RHYTHM = 0.9  # Of the pieces. A stray silence spoils two.
SOME_RHYTHM = 0.75  # With this share alike, pieces may be steps, and rule out any longer step.
MOST_BURSTS = 12  # In a step that has no longest silence to be cut at.
SMALLEST_BEAT_BYTES = 200_000  # A slow link passes offloaded segments of 64 kB at an even pace.
SILENT_RATE = 1 / 8  # Of the usual rate. Acknowledgements of a download stay below it.
SILENT_SAMPLES = 2.5  # A shorter silence is seen or missed by its phase against the sampler.
DISTINCT_SILENCE = 1.5  # One silence varies by less from step to step.
PAUSED_STEP = 1.5  # Times the usual step. What goes beyond it is a pause.

# Over time

BLOCK_STEPS = 4
FEWEST_BLOCKS = 3  # A shorter stretch is an event, and no change of bottleneck.
STALL_SECONDS = 20
# A job that fails later than this with no step seen may have trained in a loop that we cannot see.
LONGEST_FAILED_START_SECONDS = 600
LONG_PHASE_SECONDS = 600  # A first checkpoint or evaluation may well take minutes.
STALL_STEPS = 10
AT_WORK = 0.05  # Of a core. A stopped process uses none.
