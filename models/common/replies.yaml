# How models write their reasoning and their tool calls (docs/chat.md). That depends on the chat template and not on the
# architecture, so every spec has them all. The first of whose `when` all occurs in the template applies, unless
# the template writes calls that it cannot read.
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
    form:
      - " to=functions.$name <|constrain|>json<|message|>$arguments"
      - " to=functions.$name<|channel|>commentary json<|message|>$arguments"
    skip: [<|start|>assistant, <|end|>, <|call|>, <|return|>]

  # Muse. A reply is several messages too, each to a recipient.
  - when: <atem:function_calls>
    reasoning: " to=self<|message|>"
    content: [<|eom|>, " to=user<|message|>", <|message|>]
    bare: true
    form: " to=$name<|message|><atem:function_calls>\n<atem:invoke name=\"$name\">\n$arguments</atem:invoke>\n</atem:function_calls>"
    argument: "<atem:parameter name=\"$key\">$text</atem:parameter>\n"
    skip: [<|start|>assistant, <|eom|>, <|eot|>]

  # Gemma 4
  - when: <|tool_call>
    reasoning: <|channel>thought
    content: [<channel|>, "\n<channel|>"]
    call: <|tool_call>
    form: call:$name{$arguments}<tool_call|>
    argument: $key:$value
    separator: ", "
    quote: <|"|>
    sorted: true

  # Mistral. Its models read each other's calls, but Small 3.2, Ministral 3 and the earlier ones each write their own.
  - &mistral
    when: ["[TOOL_CALLS]", "[CALL_ID]"]
    reasoning: "[THINK]"
    content: "[/THINK]"
    call: "[TOOL_CALLS]"
    header: '((?<name>[\w.-]+)(\[CALL_ID\]\w+)?\[ARGS\])?'
    form: ["$name[ARGS]$arguments", "$name[CALL_ID]$id[ARGS]$arguments"]
  - <<: *mistral
    when: ["[TOOL_CALLS]", "[ARGS]"]
    form: $name[ARGS]$arguments
  - <<: *mistral
    when: "[TOOL_CALLS]"
    list: " [$call, $call]"
    form: &with_ids
      - '{"name": "$name", "arguments": $arguments}'
      - '{"name": "$name", "arguments": $arguments, "id": "$id"}'

  # DeepSeek V3.2, and then V4
  - &dsml
    when: [｜DSML｜, function_calls>]
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<｜DSML｜function_calls>, "\n\n<｜DSML｜function_calls>"]
    list: "\n$call\n$call\n</｜DSML｜function_calls>"
    form: "<｜DSML｜invoke name=\"$name\">\n$arguments</｜DSML｜invoke>"
    argument:
      - "<｜DSML｜parameter name=\"$key\" string=\"true\">$text</｜DSML｜parameter>\n"
      - "<｜DSML｜parameter name=\"$key\" string=\"false\">$value</｜DSML｜parameter>\n"
  - <<: *dsml
    when: ｜DSML｜
    call: [<｜DSML｜tool_calls>, "\n\n<｜DSML｜tool_calls>"]
    list: "\n$call\n$call\n</｜DSML｜tool_calls>"

  # DeepSeek V3 and R1, and then V3.1
  - &deepseek
    when: [<｜tool▁call▁begin｜>, "```json"]
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>, <｜tool▁call▁begin｜>]
    form: "function<｜tool▁sep｜>$name\n```json\n$arguments\n```<｜tool▁call▁end｜>"
    call_end: [<｜tool▁call▁end｜>, <｜tool▁calls▁end｜>]
  - <<: *deepseek
    when: <｜tool▁call▁begin｜>
    header: '(?<name>[\w.-]+)<｜tool▁sep｜>'
    form: $name<｜tool▁sep｜>$arguments<｜tool▁call▁end｜>

  # Qwen3-Coder, Qwen3.5 and Nemotron 3
  - when: [<tool_call>, <function=, <parameter=]
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<tool_call>, "\n<tool_call>", "\n\n<tool_call>"]
    form: "\n<function=$name>\n$arguments</function>\n</tool_call>"
    argument: "<parameter=$key>\n$text\n</parameter>\n"

  # GLM
  - when: [<tool_call>, <arg_key>]
    reasoning: [<think>, "\n<think>"]
    content: [</think>, "\n</think>"]
    call: [<tool_call>, "\n<tool_call>"]
    form: "$name\n$arguments</tool_call>"
    argument: "<arg_key>$key</arg_key>\n<arg_value>$text</arg_value>\n"

  # Nemotron Nano 2
  - when: <TOOLCALL>
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<TOOLCALL>, "\n<TOOLCALL>"]
    list: "[$call, $call]</TOOLCALL>"
    form: '{"name": "$name", "arguments": $arguments}'
    call_end: </TOOLCALL>

  # Apriel
  - when: <tool_calls>[
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<tool_calls>, "\n<tool_calls>"]
    list: "[$call, $call]</tool_calls>"
    form: *with_ids
    call_end: </tool_calls>

  # Hermes, and after it Qwen, SmolLM3, Granite 4, Falcon-H1 and most fine-tunes
  - when: <tool_call>
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: [<tool_call>, "\n<tool_call>"]
    form: "\n{\"name\": \"$name\", \"arguments\": $arguments}\n</tool_call>"
    call_end: </tool_call>

  # Functionary 3.1
  - when: [<|start_header_id|>ipython, <function=]
    call: <function=
    form: $name>$arguments</function>

  # Llama 3
  - when: <|start_header_id|>ipython
    call: <|python_tag|>
    bare: true
    form:
      - ' {"name": "$name", "parameters": $arguments}'
      - ' {"type": "function", "name": "$name", "parameters": $arguments}'
    call_end: ";"

  # LFM2
  - when: "List of tools: "
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: <|tool_call_start|>
    list: "[$call, $call]<|tool_call_end|>"
    form: $name($arguments)
    argument: $key=$value
    separator: ", "
    call_end: <|tool_call_end|>

  # OLMo 3
  - when: <function_calls>
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: <function_calls>
    list: "$call\n$call</function_calls>"
    form: $name($arguments)
    argument: $key=$value
    separator: ", "
    call_end: </function_calls>

  # Phi-4-mini
  - when: <|/tool|>
    reasoning: <think>
    content: [</think>, "\n</think>"]
    call: <|tool_call|>
    list: "[$call, $call]<|/tool_call|>"
    form: '{"name": "$name", "arguments": $arguments}'
    call_end: <|/tool_call|>

  # Granite 3
  - when: [<|start_of_role|>, <|tool_call|>]
    reasoning: <think>
    content: [</think>, "\n</think>", <response>]
    call: <|tool_call|>
    list: "[$call, $call]"
    form: '{"name": "$name", "arguments": $arguments}'
    skip: </response>

  # Any other template. A syntax without calls gets those of the plain form.
  - reasoning: <think>
    content: [</think>, "\n</think>"]
