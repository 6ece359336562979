"""What the driver's Xid codes mean, after NVIDIA's catalogue of them."""

# The card, its memory, its links or its firmware. The alert rules list the same codes.
HARDWARE_XIDS = {
    48: "an uncorrectable memory error",
    62: "its microcontroller halted",
    64: "a memory row could not be remapped",
    74: "an NVLink error",
    79: "it fell off the bus",
    92: "a high rate of corrected memory errors",
    94: "a contained memory error",
    95: "an uncontained memory error",
    119: "its firmware did not answer",
    120: "its firmware failed",
    140: "a memory error that it did not recover from",
    143: "it could not be initialized",
}
# These stop nothing by themselves.
WARNING_XIDS = (92,)
PROGRAM_XIDS = {
    13: "a kernel's exception",
    31: "a bad memory access",
    43: "a program was stopped after an error",
}
# These only follow something else: a process that is killed, a row's remapping, another Xid.
ROUTINE_XIDS = (45, 63, 154)
