"""A client for reply_driver.c, and the check that what a template writes is read back."""

import copy
import json
import re
import subprocess
from dataclasses import dataclass, field

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

# Tokens that cross the parts of a syntax, and markers that decoding hides.
PIECES = [
    *[
        '{"',
        '":',
        '": "',
        '",',
        '"}',
        "}}",
        ", ",
        "')",
        "',",
        "')]",
        "\n\n",
        ">\n",
        "\n</",
        "</",
        "><",
        '">',
        "=[",
        "\\n",
    ],
    *["null", "None", "True", "true", "12", "0.", "日本", "name", "arguments", "parameter", "function", " the"],
    *[
        "</parameter>",
        "</arg_value>",
        "</atem:parameter>",
        "</｜DSML｜parameter>",
        "<tool_call>",
        "</think>",
        "</think>No",
    ],
]
SPECIAL = [
    *[
        "<|channel|>",
        "<|message|>",
        "<|start|>",
        "<|end|>",
        "<|eom|>",
        "<|tool_call>",
        "<tool_call|>",
        '<|"|>',
        "[ARGS]",
    ],
    *[
        "[TOOL_CALLS]",
        "<|tool_call_start|>",
        "<|tool_call_end|>",
        "<｜tool▁sep｜>",
        "<|python_tag|>",
        "[THINK]",
        "<|unused|>",
    ],
]


@dataclass
class Reply:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # of (name, arguments)


def join(pieces):
    reply = Reply()
    for kind, text, name in pieces:
        if kind != "call":
            setattr(reply, kind, getattr(reply, kind) + text)
        elif name:
            reply.calls.append((name, text))
        else:
            reply.calls[-1] = (reply.calls[-1][0], reply.calls[-1][1] + text)
    reply.calls = [(name, json.loads(arguments)) for name, arguments in reply.calls]
    return reply


def write_tokenizer(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({character: i for i, character in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_tokens([AddedToken(piece, normalized=False) for piece in PIECES])
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.save(str(folder / "tokenizer.json"))


class Driver:
    def __init__(self, program, folder, *spec):
        if not (folder / "tokenizer.json").exists():
            write_tokenizer(folder)
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.command, self.process = [program, folder, *spec], None

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        process, self.process = self.process, None
        if process:
            process.communicate()
            assert process.returncode == 0

    def ask(self, template, functions, **request):
        if not self.process:
            self.process = subprocess.Popen(self.command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        request |= {"template": template, "functions": {function["name"]: function for function in functions}}
        print(json.dumps(request), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        if not line:
            self.__exit__()
        return json.loads(line)

    def render(self, template, functions, messages, **request):
        tools = {"tools": [{"type": "function", "function": function} for function in functions]} if functions else {}
        answer = self.ask(template, functions, messages=messages, **tools, **request)
        assert not answer["error"], answer["error"]
        return answer["prompt"]

    def read(self, template, functions, texts, **request):
        return [join(pieces) for pieces in self.ask(template, functions, read=texts, **request)["read"]]

    def encode(self, text):
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def refused(self, template, functions, text, **request):
        """The end of the text from the first token that is not allowed; "..." if all are, and more must follow."""
        ids = self.encode(text)
        taken, may_end, _ = self.ask(template, functions, tokens=ids, is_held=True, **request)["tokens"]
        return self.tokenizer.decode(ids[taken:], False) or ("" if may_end else "...")


def function(name, required=(), /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": "A tool.", "parameters": parameters}


def called(*calls, **more):
    listed = [
        {"id": f"12345678{i}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for i, (name, arguments) in enumerate(calls)
    ]
    return {"role": "assistant", "content": "", "tool_calls": listed} | more


STRING, NUMBER = {"type": "string"}, {"type": "number"}
MAYBE = {"anyOf": [STRING, {"type": "null"}]}
ARGUMENTS = {
    "text": ('\n  it\'s "Zürich" <b>\n</x>\t\n', STRING),
    "digits": ("007", STRING),
    "count": (12, {"type": "integer"}),
    "word": ("true", STRING),
    "flag": (False, {"type": "boolean"}),
    "absent": (None, MAYBE),
    "present": ("12", MAYBE),
    "empty": ("", STRING),
    "list": (["x", -2.5, True], {"type": "array", "items": {}}),
    "record": ({"a b": "[1]", "c": {}}, {"type": "object"}),
}
FUNCTIONS = [function("get.it", **{key: schema for key, (_, schema) in ARGUMENTS.items()}), function("now")]
CALLS = [("get.it", {key: value for key, (value, _) in ARGUMENTS.items()}), ("now", {})]
QUESTION = {"role": "user", "content": "Which?"}


def reply_written_by(driver, template, message, ends=r"\Z"):
    """What a model would generate for the message: from where its prompt parts from the history, to an end token."""
    prompt = driver.render(template, FUNCTIONS, [QUESTION], opens=True)
    try:
        history = driver.render(template, FUNCTIONS, [QUESTION, message])
    except AssertionError:  # the server then passes the arguments as a string
        message = copy.deepcopy(message)
        for call in message["tool_calls"]:
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        history = driver.render(template, FUNCTIONS, [QUESTION, message])
    prompt, history = (text[text.rindex("Which?") :] for text in (prompt, history))
    opening = re.sub(r"(<think>\s*)?(</think>\s*)?$|<\|channel>thought\n<channel\|>$", "", prompt, count=1)
    assert history.startswith(opening), f"{history!r} does not go on from its prompt"
    return re.split(ends, history[len(opening) :])[0]


def check_round_trip(driver, template, calls=CALLS, ends=r"\Z"):
    """Returns the reasoning that is read with the calls."""
    thoughts = dict.fromkeys(["reasoning_content", "thinking"], "Hm.")
    text = reply_written_by(driver, template, called(*calls, **thoughts), ends)
    replies = [
        driver.read(template, FUNCTIONS, [text], streams=streams, is_held=is_held)[0]
        for is_held in (False, True)
        for streams in (False, True)
    ]
    for reply, how in zip(replies, ["read", "streamed", "read when held", "streamed when held"], strict=True):
        assert (reply.content.strip(), reply.calls) == ("", calls), f"not {how}: {reply}"
        assert reply.reasoning == replies[0].reasoning
    for requires_call in False, True:
        refused = driver.refused(template, FUNCTIONS, text.rstrip(), requires_call=requires_call)
        assert not refused, f"not allowed: {refused!r}"
    return replies[0].reasoning
