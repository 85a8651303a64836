from device_tools import build, card, device  # noqa: F401
