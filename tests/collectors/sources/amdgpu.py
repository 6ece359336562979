"""Builds what the amdgpu driver shows in sysfs."""

from tests.collectors.sources.readings import write

UNIQUE_ID = 0x07C63AC3C3C637F9
UUID = "GPU-30376336-3361-6333-6333-633633376639"  # "07c63ac3c3c637f9" in ASCII.
LINK = {"current_link_speed": "16.0 GT/s PCIe", "current_link_width": 16}
SENSORS = {
    "gpu_busy_percent": 93,
    "pp_dpm_sclk": "0: 500Mhz\n1: 1650Mhz *\n2: 1700Mhz",
    "pp_dpm_mclk": "0: 400Mhz\n1: 1600Mhz *",
    "hwmon/hwmon4/power1_average": 281_000_000,
    "hwmon/hwmon4/power1_cap": 300_000_000,
    "hwmon/hwmon4/temp1_input": 61_000,
    "hwmon/hwmon4/temp2_input": 74_000,
    "hwmon/hwmon4/freq1_input": 1_655_000_000,
    "hwmon/hwmon4/freq2_input": 1_600_000_000,
}
FILES = {
    "unique_id": f"{UNIQUE_ID:016x}",
    "device": "0x740f",
    "product_name": "Instinct MI210",
    "power/runtime_status": "active",
    "power/control": "on",
    "mem_info_vram_total": 64 * 2**30,
    "mem_info_vram_used": 20 * 2**30,
    **LINK,
    **SENSORS,
}


def card(sysfs, changes=(), number=0):
    """The card's folder, below that of its slot. A change to None leaves the file out."""
    slot = sysfs / f"devices/pci0000:00/0000:00:0{number}.1"
    device = slot / f"0000:{number + 3:02x}:00.0"
    write(slot, LINK)
    write(device, {name: v for name, v in (FILES | dict(changes)).items() if v is not None})
    (device / f"drm/renderD{128 + number}").mkdir(parents=True)
    driver = sysfs / "bus/pci/drivers/amdgpu"
    write(driver, {"bind": ""})
    (driver / device.name).symlink_to(device)
    return device
