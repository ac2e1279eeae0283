#!/bin/bash
# Undoes one plan of `stackcheck fix --apply`. It may be run again: each step is taken only once.
set -euo pipefail
export LC_ALL=C
here=$(dirname "$(realpath "$0")")
step=0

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
            echo 'Change that back, then run this script again for the remaining steps.' >&2
            mark_done
            exit 1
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

# put_back FOLDER
# Copies each file in a folder beside this script to the path that it has inside that folder.
put_back() {
    (cd "$here/$1" && find . ! -type d -print0 | tar -c -f - --null -T -) | tar -x -p -f - -C /
}

# The steps of the plan:
