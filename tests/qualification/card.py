"""Prints the first GPU's facts as JSON. It is a program of its own because a driver can hang."""

import ctypes
import json
import sys

ATTRIBUTE_MAJOR, ATTRIBUTE_MINOR = 75, 76


def main() -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"there is no NVIDIA driver: {error}")

    def call(function: str, *arguments: object) -> None:
        if status := getattr(driver, function)(*arguments):
            sys.exit(f"{function} failed with status {status}")

    def ask(function: str, *arguments: object) -> int:
        answer = ctypes.c_int()
        call(function, ctypes.byref(answer), *arguments)
        return answer.value

    call("cuInit", 0)
    device, name = ask("cuDeviceGet", 0), ctypes.create_string_buffer(128)
    call("cuDeviceGetName", name, len(name), device)
    major, minor = (ask("cuDeviceGetAttribute", which, device) for which in (ATTRIBUTE_MAJOR, ATTRIBUTE_MINOR))
    version = ask("cuDriverGetVersion")
    cuda = f"{version // 1000}.{version % 1000 // 10}"
    facts = {"name": name.value.decode(), "capability": 10 * major + minor, "cuda": cuda}
    print(json.dumps(facts | {"cards": ask("cuDeviceGetCount")}))


if __name__ == "__main__":
    main()
