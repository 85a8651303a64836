# How models write their reasoning and their tool calls (docs/chat.md). That depends on the chat template and not on the
# architecture, so every spec has them all. The first whose `when` occurs in the template applies.
replies:
  # gpt-oss. A reply is several messages, each on a channel. A call names its recipient before or after the channel, and
  # the prompt holds the start of the first message.
  - when: <|channel|>
    reasoning: <|channel|>analysis<|message|>
    content:
      - <|end|>
      - <|channel|>final<|message|>
      - <|channel|>final <|constrain|>json<|message|>
      - <|channel|>commentary<|message|>
    call: ["<|start|>assistant ", "<|channel|>commentary ", "<|channel|>analysis "]
    bare: true
    header: ' ?to=functions\.(?<name>[\w.-]+)(<\|channel\|>|<\|constrain\|>|[\w ])*<\|message\|>'
    skip: [<|start|>assistant, <|end|>, <|call|>, <|return|>]

  # Mistral: a list of calls, or in later templates each call's name and then its arguments.
  - when: "[TOOL_CALLS]"
    reasoning: "[THINK]"
    content: "[/THINK]"
    call: "[TOOL_CALLS]"
    header: '((?<name>[\w.-]+)(\[CALL_ID\]\w+)?\[ARGS\])?'

  # DeepSeek V3.1
  - when: <｜tool▁call▁begin｜>
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>, <｜tool▁call▁begin｜>]
    header: '(?<name>[\w.-]+)<｜tool▁sep｜>'
    call_end: [<｜tool▁call▁end｜>, <｜tool▁calls▁end｜>]

  # Nemotron Nano 2
  - when: <TOOLCALL>
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<TOOLCALL>, "\n<TOOLCALL>"]
    call_end: </TOOLCALL>

  # Hermes, and after it Qwen and most fine-tunes
  - when: <tool_call>
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<tool_call>, "\n<tool_call>"]
    call_end: </tool_call>

  # Llama 3
  - when: <|start_header_id|>ipython
    call: <|python_tag|>
    bare: true
    call_end: ";"

  - reasoning: <think>
    content: [</think>, "\n</think>"]
