# Completes ingot's command lines. `complete -o default -F _ingot MODEL` does so for a compiled model too.
_ingot() {
    local word words=()
    for word in "${COMP_WORDS[@]:1:COMP_CWORD}"; do
        [[ $word == = ]] || words+=("$word") # Bash makes three words of --flag=value
    done
    [[ $word != = ]] || words+=('')
    mapfile -t COMPREPLY < <("${COMP_WORDS[0]/#\~/$HOME}" --complete "${words[@]}" 2>/dev/null | cut -f 1)
}
complete -o default -F _ingot ingot
