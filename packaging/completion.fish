# Completes ingot's command lines. Linked as ~/.config/fish/conf.d/MODEL.fish, it does so for a compiled model too.
function __ingot_choices
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l word (commandline --current-token --cut-at-cursor)
    set -l program (string replace --regex '^~' $HOME -- $words[1])
    $program --complete $words[2..] "$word" 2>/dev/null | string match '*' # which fails if there are none
end

complete --command (basename (status filename) .fish) --no-files --condition '__ingot_choices >/dev/null' \
    --arguments '(__ingot_choices)'
