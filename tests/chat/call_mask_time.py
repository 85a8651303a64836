"""Times the mask at each token of a forced call, with the 150,000 tokens of tests/grammar/mask_time.py.

usage: PYTHONPATH=tests/grammar python tests/chat/call_mask_time.py build/tests/reply_driver
"""

import statistics
import sys
import tempfile
from pathlib import Path

from call_tools import STRING, Driver, called, function
from mask_time import PEOPLE, PERSON, PROSE, tokenizer_text

TOOLS = [function("report", ["text"], text=STRING, people={"items": {"properties": PERSON}, "type": "array"})]
TOOLS += [function(f"other_{i}", text=STRING) for i in range(30)]
MESSAGES = [called(("report", {"text": PROSE, "people": PEOPLE[:2]}))]
SIGNS = {"JSON": "<tool_call>", "tags": "<tool_call><function=<parameter=", "Python": "<function_calls>"}


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(tokenizer_text())
        with Driver(sys.argv[1], Path(folder)) as driver:
            for name, sign in SIGNS.items():
                template = f"{{# {sign} #}}{{{{ messages[-1].content }}}}"
                tokens = driver.encode(driver.render(template, [], MESSAGES))
                taken, _, times = driver.ask(template, TOOLS, tokens=tokens, is_held=True, requires_call=True)["tokens"]
                assert taken == len(tokens)
                print(f"{name:20} median {statistics.median(times) / 1000:.2f} ms, most {max(times) / 1000:.2f} ms")


if __name__ == "__main__":
    main()
