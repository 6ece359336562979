"""The thresholds that rules compare with, each with one meaning and its reason."""

# Steps

MIN_STEPS = 3  # Fewer cannot show what is typical.
STEPS_FOR_MEDIUM = 5  # Below this, one odd step decides the shares.
STEPS_FOR_HIGH = 10  # One odd step then moves a share by a tenth at most.
WARM_UP_STEPS = 10  # Compilers and autotuners are done by then.
WARM_UP_SLOWDOWN = 2.0  # Steady steps vary by far less than this.
MIN_RANK_COVERAGE = 0.5  # A rank with under this share of the steps would cost the others theirs.
MIN_SOURCE_UPTIME = 0.5  # A source of counters that works for less of the time has failed.

# Validation

CAPACITY_TOLERANCE = 2.0  # Times what a link, CPU or GPU can do. Timestamps and meters are coarse.
COUNTER_LAG_SECONDS = 2.0  # Some drivers refresh once a second, and bursts count when they end.
MAX_JUMPS = 0.1  # Of the intervals. What happens in more is the nature of a counter or a clock.
STRAY_LEVEL = 10  # Times every other sample of a gauge. Memory and clocks never leap so for one.
STRAY_COUNT = 100  # Times every other interval of a counter at work, or every other step's count.
STRAY_TIME = 4  # Times the clock's usual error, or the time in every other step or interval.
LONE_BURST = 2.5  # Times every other interval's bytes. A busiest one that recurs stands out less.
MAX_UNANNOUNCED = 0.04  # Of a total. One sample that holds more could move a figure by 5%.
WORKING_BYTES_PER_SECOND = 1e6  # Logs and monitoring move less.
WORKING_CORES = 0.1  # Daemons take less.
MIN_SAMPLES = 4  # Fewer have no usual value to judge one of them by.
MAX_SAMPLE_GAP = 2.5  # Times the usual interval. A longer one means that samples were missed.
FULL_COVERAGE = 0.9  # Of the time. What a series misses then moves its mean by little.
MIN_COVERAGE = 0.5  # Of the time. A series that has less stands for the rest only by assumption.
SAME_LEVEL = 0.2  # Of a series' scale. The means of a steady job's parts differ by less.
SAME_BYTES = 0.02  # A bond or VLAN and the links under it differ only by headers.
MIN_STEP_CLOCK_ERROR = 0.25  # Of a window. Its phases add up to its length far better than this.
MAX_STEP_CLOCK_GAP_SECONDS = 1.0  # Clocks in logs are this coarse, and ranks' start no closer.

# Pauses, and other time outside the steps

MIN_PAUSE_SECONDS = 2.0  # Shorter ones move a mean by little, in a run long enough to judge.
MIN_PAUSE_STEPS = 5  # Steps that vary with their batches vary by less.
MAX_PAUSES = 2  # A third of like length makes it a rate.
PAUSE_GAP = 4  # Times the longest wait that recurs.
LONG_START_SECONDS = 15  # Importing a framework and building a model take less.
LARGE_LOSS = 0.25  # Of the run. A smaller loss outside the steps does not lead the answer.

# Stacks

MIN_STACK_SAMPLES = 15  # With fewer, a function that holds half of the time may be missed.
SAMPLING_ERRORS = 3  # Standard errors within which a sampled time and a timed one are the same.
MIN_OWN_CODE_SHARE = 0.85  # Of a function's time on a straggler. The others then hardly run it.

# Advice

MIN_TIP_SPEEDUP = 1.05  # A tip that gains less is left out.
MIN_REMAINING_STEP = 0.02  # No fix is predicted to leave less of a step than this.
TOLERABLE_COST = 0.1  # Of the rest of the time: what doing something less often aims for.
MAX_LESS_OFTEN = 10  # People seldom want logs or checkpoints rarer by more.
MAX_WORKERS = 16  # For each rank. More seldom fit in memory.
WORTH_MORE_CORES = 1.25  # Times the gain of more workers alone, which cost nothing.
MAX_RARE_WINDOWS = 0.25  # A cost in more of the windows may be in each of them several times.
MIN_RECURRENCES = 3  # Of compiling or starting workers, after warm-up. Fewer are events.
MIN_FOREIGN_CORES = 0.5  # Daemons, and we ourselves, take less.
UNEVEN_STAGE = 1.15  # Times the mean stage. Whole layers seldom divide more evenly.

# Shares of the step

CLEAR_LEAD = 0.2  # The same work varies by about this much from run to run.
CLOSE_CALL = 0.08  # Identical reruns differ by up to about this much.
WORTH_FIXING = 0.15  # A second resource with this share is reported beside the first.
WORTH_NAMING = 0.1  # A cost that is measured by itself gets a sentence from this share.
SUBSTANTIAL = 0.15  # A transfer or an idle time this long is more than jitter.
NOTICEABLE = 0.05  # Less is lost among the differences between identical runs.
STRAGGLER_LAG = 0.15  # Equal ranks on equal hosts differ by less.
STRAGGLER_CONSTANCY = 0.8  # Of the steps. Ranks that take turns reach a half at most.

# A cause must account for most of what it is to explain.

MIN_SHARE_OF_TRANSFER = 0.5  # For bandwidth, latency or the bus between GPUs.
MIN_SHARE_OF_IO_WAIT = 0.5  # For checkpoints, copies, storage or a loader.
MIN_SHARE_OF_COMPUTE = 0.5  # For the host, the optimizer or idle time.
MIN_SHARE_OF_ESTIMATE = 0.5  # For a cause from counters, of the largest wait that has none.
MIN_SHARE_OF_CHANGE = 0.5  # For a resource, when two runs are compared.

# Links

MIN_SUSTAINED_BYTES = 0.4  # A sustained rate stands for a link if it carried this share of them.
NEAR_RATED_SPEED = 0.7  # Headers and collectives' pauses take the rest.
PROTOCOL_OVERHEAD = 1.25  # A transfer outlasts its wire time: it also copies, sums and ramps up.
SAME_TRAFFIC = 1.25  # Measured bytes or rates within this factor match the expected ones.
MIN_BYTES_PER_STEP = 4096  # Less is heartbeats and logs.
MIN_BYTES_PER_SECOND = 50_000
NEGLIGIBLE_TRAFFIC = 0.05  # Of the bytes of the busiest link or collective.
MIN_EXCHANGE_SYMMETRY = 0.5  # Collectives send about as much as they receive. Downloads do not.
MIN_OWN_TRAFFIC = 0.5  # With this share of a link's bytes, the job's sockets speak for the link.
MIN_FOREIGN_TRAFFIC = 0.25  # Less of a link's bytes may be headers and chatter.
MIN_DATA_TRAFFIC = 0.25  # With this share of a link, training data is told from the exchange.
MIN_TCP_BUSY_OF_WIRE = 0.5  # TCP has data in flight for this long where a link is really full.
MAX_IDLE_TCP_BUSY = 0.25  # Of the sending time. Below this, the sender sets the pace.
MIN_SLOW_CONNECTION_BUSY = 0.5  # Of the busiest node's TCP time.
MAX_HIDDEN_WIRE_WAIT = 0.5  # A wait below this share of the wire time shows that it is overlapped.
LOSSY = 0.005  # Of segments. Healthy data-centre links resend far fewer.
CPU_HOP_SECONDS = 150e-6  # What a library such as gloo spends on a hop, however short the wire.
GPU_HOP_SECONDS = 10e-6
# PCIe 3.0 x4 through host memory does better, and so does a single first-generation NVLink.
SLOWEST_BYTES_PER_SECOND = {"pcie": 1e9, "nvlink": 15e9}
SLOWEST_COPY = 0.35  # Of a PCIe link's rate. Copies from pageable memory reach about this.
MIN_RELATIVE_SPREAD = 0.1  # Below this, a regression or an autocorrelation would fit noise.
MIN_CORRELATION_POINTS = 5

# Collectives

MAX_BYTES_PER_PAYLOAD = 2.5  # An all-reduce sends at most twice its payload, plus headers.
MIN_BYTES_PER_PAYLOAD = 0.25  # A link or bus that moves less does not carry the collectives.
MIN_SENDER_BYTES = 0.25  # Of what the rank that sends most does.
MOSTLY_GRADIENTS = 0.5  # Of the bytes. Below this, advice about gradients gains little.
ONLY_GRADIENTS = 0.9  # Buffers and metrics make up the rest.
MAX_OVERLAP = 0.9  # Of the compute, for traffic that can run under both passes.
MAX_UNTIMED_WAIT = 0.9  # Of the compute that it is taken from. Some of that is real work.
SMALL_COLLECTIVE_BYTES = 256e3  # A smaller one takes about as long as an empty one.
MIN_PAYLOAD_IN_GRAPH = 0.5  # With this share, a CUDA graph holds the step's exchange.
MAX_TAIL = 0.25  # A smaller exposed share of an exchange is its last bucket.
TAIL_TOLERANCE = 1.1  # So is one within this factor of the share that the probe counted.

# GPUs and CPUs

SATURATED = 0.8  # A CPU, GPU, link or loader that is busy for this share of the time is full.
MIN_WORKING = 0.5  # Of the time. A GPU or CPU that really works for less is mostly waiting.
MAX_WORKING_IN_COLLECTIVE = 0.25  # What a GPU that spins in NCCL shows as real work.
BUSY_UTILIZATION = 0.6  # People take a GPU that reads more for a working one.
BUSY_POWER = 0.6  # Of the limit. Spinning in NCCL draws a third or less.
IDLE_POWER = 0.3
BUSY_SMS = 0.6  # NCCL occupies a few SMs; real kernels occupy most of them.
IDLE_SMS = 0.15
BUSY_TENSOR = 0.6  # Well-tuned training keeps tensor cores about this busy. NCCL never uses them.
BUSY_TENSOR_AND_DRAM = 0.9  # Their sum: kernels that leave tensor cores idle wait for memory.
MIN_PROVEN_WORK = 0.6  # Of the time, by those two. The best kernels reach it in half of the time.
IDLE_TENSOR_AND_DRAM = 0.03  # Their sum. A kernel that spins touches neither.
IDLE_OF_PEAK_POWER = 0.5  # Of what the card drew at work, where its limit is unknown.
SPINNING_UTILIZATION = 0.95  # A kernel that never returns reads 100%.
GPU_IN_USE = 0.03  # Monitoring alone leaves utilization at 0.
THROTTLED_TIME = 0.25  # Brief throttling is routine.
THROTTLED_CLOCK = 0.85  # Of the highest clock. Healthy cards at full load stay near it.
OVERSUBSCRIBED = 1.5  # Threads for each core. Beyond this they mostly wait for each other.
MIN_SPARE_CORES = 1.5  # Times the cores in use, before more threads are advised.
MIN_CPU_CONTENTION = 0.25  # Of the compute, spent waiting for a core that another process has.

# Loaders and disks

LOADER_ON_CPU = 0.5  # Of its time. A loader this busy is held up by its own work.
LOADER_PARTLY_ON_CPU = 0.25  # So is this one, if no storage is in sight.
LOADER_BLOCKED = 0.25  # Of its time. Less does not make a disk the cause.
MIN_ROUNDS_WAITING = 0.8  # Of the workers' rounds. A loader that is too slow is late in nearly all.
MAX_THROTTLED_DISK_BUSY = 0.25  # Of the time blocked on it. A rate limit leaves the disk idle.

# Counters alone

MIN_SECONDS = 5  # Less is start-up, or too few samples.
MIN_WAIT_WITH_UNKNOWN_COMPUTE = 0.5  # Of the time. Unmeasured compute could hide a shorter one.
CONTINUOUS_DISK_WAIT = 0.9  # A loader that reads for this share of the time never gets ahead.
MAX_WIRE_BESIDE_DISK = 0.5  # Of the time. A link that is busier may be the real limit.
NEGLIGIBLE_DISK_WAIT = 0.25  # Of the time, where an idle node's wait is to be explained.
MIN_POLLING_IN_KERNEL = 0.25  # Of the CPU time. Arithmetic spends a few percent there.
POLLING_IN_KERNEL = 0.7  # Of the time that Open MPI waits on TCP.
SLOWEST_LINK = 10e6 / 8  # In bytes a second. A wait with less traffic is for something else.

# Stated facts

MIN_SAMPLES_PER_STEP = 8  # With fewer, a short fast burst averages into a long slow one.
RATE_TOLERANCE = 1.1  # Rates are rounded, and jumbo frames carry more than the usual payload.
MIN_PROVEN_WAIT = 0.5  # Of the step, for medium confidence from arithmetic alone.

# Predictions and comparisons

MIN_SPEEDUP = 1.1  # A smaller one is hard to see, let alone worth a day.
SCALING_ERROR = 0.1  # Of a change's effect: fixed costs stay, and caches and queues shift.
COMPUTE_ERROR = 0.1  # Of the compute, which varies between runs more than within one.
MIN_TRUE_WIRE = 0.9  # Of the measured time on the wire, which includes idle moments in a burst.
MAX_UNEXPLAINED_TO_PREDICT = 0.3  # With more, the part that a change might affect is unknown.
NOISE_BLOCKS = 4  # A run's own quarters stand for identical runs.
MIN_REPORTED_CHANGE = 0.15  # In traffic or in a link's rate, between two runs.

# Steps inferred from traffic

MIN_PERIODS = 6  # Fewer equal pieces of traffic can come about by chance.
SAME_STEP = 0.1  # In bytes or mean length. Headers and resent segments vary by a few percent.
CANDIDATE_EVENNESS = 0.75  # With this share alike, pieces may be steps, and rule out longer steps.
CLEAR_EVENNESS = 0.8  # With this share, they are steps.
MIN_BURSTS_REPEATING = 0.9  # Of the bursts in a step of several. A stray gap spoils two.
MAX_BURSTS = 12  # In a step that has no longest gap to be cut at.
MIN_INFERRED_STEP_BYTES = 200_000  # A slow link passes offloaded segments of 64 kB evenly.
IDLE_RATE = 1 / 8  # Of the usual rate. Acknowledgements of a download stay below it.
MIN_GAP_SAMPLES = 2.5  # A shorter gap is seen or missed by its phase against the sampler.
DISTINCT_GAP = 1.5  # One gap varies by less from step to step.
PAUSED_STEP = 1.5  # Times the usual step. What goes beyond it is a pause.
MAX_PAUSED = 0.2  # Of the time. More needs checkpoints to explain it.
MIN_SENT_PER_RECEIVED = 0.25  # Less is the acknowledgements of a download.
MIN_AUTOCORRELATION = 0.5  # Above this, a pattern repeats.
MIN_CHECKPOINT_BYTES = 0.25  # Of a step's traffic, which is about the model's size.
MIN_PAUSES_SAVING = 0.8  # Of the pauses, for checkpoints to explain them.
MIN_INFERRED_SPAN = 0.5  # Of the watch. A node that was lost early would cut the others' short.

# Segments, stalls and failures

BLOCK_STEPS = 4  # One odd step does not decide which phase leads a block.
MIN_BLOCKS = 3  # A shorter stretch is an event, and no change of bottleneck.
STALL_SECONDS = 20  # Shorter pauses are routine, as between epochs.
STALL_STEPS = 10  # So are a few slow steps.
LONG_PHASE_SECONDS = 600  # A first checkpoint or evaluation may well take minutes.
MIN_HANG_SECONDS = 300  # Half of NCCL's default timeout. Ranks seldom wait as long on purpose.
MAX_BACKGROUND_BYTES_PER_SECOND = 10e6  # Checkpoints and the slowest exchanges move more.
MIN_SEGMENT_SHARE = 0.05  # Of a run without steps. A shorter stretch is an event.
MIN_SEGMENT_SECONDS = 30  # Without steps, a shorter stretch may be one phase of one step.
MIN_CHANGE_OVER_NOISE = 2.0  # The running sum of independent samples very seldom swings as far.
MIN_SEGMENT_LEAD = 0.6  # The share that a resource needs in a stretch, when counters estimate it.
MAX_PAUSE_REPORT_AGE = 0.25  # Of the pause. If its last report is older, the pause has ended.
MIN_RUNNING_CORES = 0.05  # A stopped process uses none.
# A job that fails later than this with no step seen may have trained in a loop that we cannot see.
LONGEST_FAILED_START_SECONDS = 600

# Faulty hardware. The alert rules use the same limits.

DEGRADED_LINK = 0.75  # Of a link's usual width or rate. Each step down takes a quarter or more.
BUSY_LINK_UTILIZATION = 0.8  # Of a GPU. Its link's idle spells then lower a mean by less than that.
LOST_GPU_SECONDS = 10  # A healthy card may be slow to answer while CUDA starts.
MAX_PCIE_REPLAYS = 8  # A minute, as in DCGM's health check.
MAX_NVLINK_CRC_ERRORS = 6000  # A minute, likewise.
MAX_PORT_ERRORS = 10  # A minute. A sound cable goes for hours without one.
MIN_BAD_MINUTES = 3  # One burst of errors that are corrected, as when a link trains, is no fault.
MIN_FAULTY_SHARE = 0.5  # Of the run. A fault that lasts less cannot explain its usual step.
FAULT_MARGIN_SECONDS = 90  # Around a job's stop. Counters are read twice a minute, then scraped.
ERROR_DELAY_SECONDS = 30  # Errors are read twice a minute, so one may show after the run it ended.
COLLECTIVE_TIMEOUT_SECONDS = 600  # PyTorch aborts a job this long after a rank has stopped.
