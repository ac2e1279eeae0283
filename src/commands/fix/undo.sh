#!/bin/bash
# Undoes one plan of `stackcheck fix --apply`. It may be run again: each step is taken only once.
set -eu
export LC_ALL=C
here=$(dirname "$(realpath "$0")")
step=0
status=0

# Waits for any other run that is changing this folder.
lock() {
    local descriptor
    exec {descriptor}<"$1"
    flock "$descriptor"
}

# Starts the next step, and fails if an earlier run has taken it.
is_pending() {
    step=$((step + 1))
    [[ ! -e $here/step-$step.done ]]
}

mark_done() {
    : >"$here/step-$step.done"
}

# Replaces FILE in one step with what is on standard input, keeping its mode and any link to it.
replace() {
    local file staged
    file=$(realpath -m -- "$1")
    staged=$(mktemp -- "$file.XXXXXX")
    [[ ! -e $file ]] || cp -p -- "$file" "$staged"
    cat >"$staged"
    mv -- "$staged" "$file"
}

# revert FILE [EDITED ORIGINAL]...
# Takes the plan's edits out of a file, and keeps any that were made since.
revert() {
    local file=$1 text rest
    shift
    text=$(cat -- "$file" && echo .)
    text=${text%.}
    while (($#)); do
        rest=${text/"$1"/}
        if [[ $rest == "$text" || $rest == *"$1"* ]]; then
            printf '%s has been edited where the plan changed it, so it is left as it is.\n' "$file" >&2
            printf 'The plan had put %q for %q.\n' "$1" "$2" >&2
            status=1
            return
        fi
        text=${text/"$1"/"$2"}
        shift 2
    done
    printf %s "$text" | replace "$file"
}

# restore FILE COPY
# Puts back a file that an installer rewrote. What it replaces is kept beside this script.
restore() {
    [[ ! -e $1 ]] || cp --backup=numbered -- "$1" "$here/$2.replaced"
    replace "$1" <"$here/$2"
}

# The steps of the plan:

exit "$status"
