"""Says of each template in a folder whether a call that it renders is read back, and allowed while sampling.

usage: python tests/chat/real_templates.py build/tests/reply_driver FOLDER
"""

import sys
import tempfile
from pathlib import Path

from call_tools import CALLS, Driver, check_round_trip

# The end tokens of the templates' models
ENDS = (
    r"<\|(?:im_end|call|eot|eot_id|eom_id|end_of_text|endoftext)\|>|<\|end\|>(?=\n)|<｜end▁of▁sentence｜>|<\|tool_response>"
    r"|<turn\|>|<end_of_turn>|<SPECIAL_12>|<\|message_sep\|>|<sep>|</assistant>|\[e~\["
)


def verdict(driver: Driver, template: str) -> str:
    for calls in CALLS, CALLS[:1]:  # some templates take one call a message
        try:
            reasoning = check_round_trip(driver, template, calls, ENDS)
            return f"ok: {len(calls)} calls" + (", and reasoning" if reasoning == "Hm." else "")
        except (AssertionError, ValueError) as error:
            failure = f"FAILED: {error}"[:200]
    return failure


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Driver(sys.argv[1], Path(folder)) as driver:
        for path in sorted(Path(sys.argv[2]).glob("*.jinja")):
            tokens = "{% set bos_token, eos_token = '', '<|eot|>' %}"
            print(f"{path.stem:55} {verdict(driver, tokens + path.read_text())}")


if __name__ == "__main__":
    main()
