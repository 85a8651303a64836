#compdef ingot
# Completes ingot's command lines. `compdef _ingot MODEL` does so for a compiled model too.
local -a choices
choices=(${(f)"$(${${(Q)words[1]}/#\~/$HOME} --complete "${(@Q)words[2,CURRENT-1]}" "${(Q)PREFIX}" 2>/dev/null)"})
choices=(${${choices%$'\t'}/$'\t'/:})
_describe choice choices || { compset -P '-*='; _files; }
